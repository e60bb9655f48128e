"""The sizes past which input is refused. docs/limits.md gives the reasons."""

METRICS = 5_000
COVARIATES = 25  # per metric: with every gap tracked, its sums still fit one Postgres select list
SEGMENTS = 20
STRATA = 10  # columns
PERIODS = 100  # of a schedule
VARIANTS = 100
SEGMENT_VALUES = 20_000
LEVELS = 250
EVENT_TABLES = 100
TOTALS = 500  # entries of source.columns: each gives two columns, and Postgres selects at most 1,664
TOTAL_NAME_BYTES = 59  # Postgres cuts a name at 63 bytes, of which pre_ takes four
DAYS = 36_500  # of a window
EXCLUDED_SPANS = 100  # entries of exclude_days
CELLS = 500_000  # groups that one query may return
CR2_CLUSTERS = 10_000  # above this, cr1 is summed in the warehouse
CR2_CELLS = 100_000  # or above this many combinations of cluster, variant and stratum
STRATA_NUMBERS = 30_000_000  # strata x (columns of a fit) squared, which are held in memory
CR2_NUMBERS = 150_000_000  # clusters x (design columns) squared, which cr2 holds in memory
SPLITS = 100_000  # of an A/A test
SPEC_BYTES = 1_000_000  # of one spec file
SPEC_DEPTH = 20  # levels of nesting
SPEC_EXPANDED = 5_000_000  # characters, with aliases and extends written out, and 20 more for each value
SPEC_FILES = 50  # that one spec is spread over with extends
PROBLEMS = 100  # printed for one spec
BACKFILL_DAYS = 1_000
THREADS = 64
