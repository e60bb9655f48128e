name: cuped_sql
config-version: 2
require-dbt-version: [">=1.8.0", "<2.0.0"] # 2.0 is the Fusion engine, whose Jinja lacks Python's methods
macro-paths: [macros]
