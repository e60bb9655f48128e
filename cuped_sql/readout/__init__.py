"""Every number, note and verdict that is shown or stored."""
