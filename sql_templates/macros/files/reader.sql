{#- Files, which only DuckDB reads. A CSV file is read as text with every option given, so that nothing is
    guessed, and each conversion either keeps the value or raises an error that names it. -#}

{% macro _files_query(d, path) -%}
select file from glob({{ cuped_sql._literal(d, path) }}) order by file
{%- endmacro %}


{% macro _parquet_source(d, path) -%}
read_parquet({{ cuped_sql._literal(d, path) }}, union_by_name = true)
{%- endmacro %}


{#- Per column: the files that have it, and whether joining them would round it to a 4-byte float. -#}
{% macro _parquet_columns_query(d, path) -%}
select min(name), list(file_name), bool_or(type = 'FLOAT') and bool_or(type like 'INT%') and not bool_or(type = 'DOUBLE')
from parquet_schema({{ cuped_sql._literal(d, path) }})
group by lower(name)
{%- endmacro %}


{% macro _literals(d, texts) -%}
{% for text in texts %}{{ cuped_sql._literal(d, text) }}{{ ', ' if not loop.last }}{% endfor %}
{%- endmacro %}


{% macro _csv_reader(d, files, source, options) -%}
read_csv(
      [{{ cuped_sql._literals(d, files) }}], comment = '', hive_partitioning = false
      {%- if source.encoding %}, encoding = {{ cuped_sql._literal(d, source.encoding) }}{% endif %}
      {%- if files[0].lower().endswith('.gz') %}, compression = 'gzip'{% endif %},
      {{ options }}
    )
{%- endmacro %}


{#- A name that a pattern matched is itself read as a pattern. -#}
{% macro _exact_file(file) %}
  {% do return(file if '://' in file else file.replace('[', '[[]')) %}
{% endmacro %}


{% macro _lines_query(d, file, source, most) -%}
{%- set options -%}
auto_detect = false, header = false, delim = chr(1), quote = '', escape = '', strict_mode = false, columns = {'line': 'varchar'}
{%- endset -%}
select line from {{ cuped_sql._csv_reader(d, [cuped_sql._exact_file(file)], source, options) }} limit {{ most }}
{%- endmacro %}


{% macro _blank_lines_query(d, file, source, most, after) -%}
select distinct line || chr(10) from ({{ cuped_sql._lines_query(d, file, source, most) }} offset {{ after }})
where regexp_full_match(line, '[\s,;|]+')
{%- endmacro %}


{#- The text of the columns in use, without headers and empty rows.

    The header is read as a row and left out only if it is as expected. If the columns move after this SQL
    is written, their names reach the conversions and fail there. -#}
{% macro _csv_text(d, parts, source, padding) -%}
{%- set padding = 'chr(' ~ padding | join(') || chr(') ~ ')' %}
{%- for part in parts %}
  {%- set layout = part.layout %}
  {%- set all = range(layout.header | length) | list %}
  {%- set used = part.cells.values() | unique | list %}
  {%- set options -%}
      auto_detect = false, header = false, skip = {{ layout.skip }}, strict_mode = true,
      delim = {{ cuped_sql._literal(d, layout.delimiter) }}, quote = '"', escape = '"',
      {#- With nullstr out of reach, only a field that is absent is NULL. #}
      {%- if layout.short_blanks %} null_padding = true, parallel = false, nullstr = chr(1),{% endif %}
      columns = { {%- for i in all %}'c{{ i }}': 'varchar'{{ ', ' if not loop.last }}{% endfor -%} }
  {%- endset %}
  {%- set reader = cuped_sql._csv_reader(d, part.files, source, options) %}
  {%- set is_header -%}
    [trim(cell, {{ padding }}) for cell in [c{{ used | join(', c') }}]]
        is not distinct from [{% for i in used %}{{ cuped_sql._literal(d, layout.header[i]) }}{{ ', ' if not loop.last }}{% endfor %}]
  {%- endset %}
  {%- set row = 'c' ~ all | join(', c') %}
    {{ 'union all ' if not loop.first }}select
  {%- for cell, i in part.cells.items() %} {{ cuped_sql._without_gaps(d, 'c' ~ i, source) }} as {{ cell }}{{ ',' if not loop.last }}
  {%- endfor %}
    from {{ reader }}
    where case
  {%- if layout.short_blanks %}
      when c{{ all | last }} is null and trim(concat({{ row }}), {{ padding }}) <> ''
        then error('cuped-sql: a row has too few fields: ' || concat_ws(', ', {{ row }}) || '. Complete or remove it.')
  {%- endif %}
      when contains(c{{ used[-1] }}, {{ cuped_sql._literal(d, layout.header[used[-1]]) }}) then not ({{ is_header }})
      when c{{ used[0] }} >= '!' then true
      else trim(concat({{ row }}), {{ padding }}) <> ''
    end
  {#- Gives no row. A stray quote in a title can make DuckDB skip more than it was told to. #}
  {%- if layout.skip %}
    union all select {{ (['null'] * part.cells | length) | join(', ') }}
    where case when (select {{ is_header }} from {{ reader }} limit 1) is not true
      then error('cuped-sql: the header is not found on row {{ layout.skip + 1 }}. Remove the rows above it.') end
  {%- endif %}
{%- endfor %}
{%- endmacro %}


{#- For a file that could not be looked at: DuckDB finds the delimiter and the names when the query runs. -#}
{% macro _unseen_csv_text(d, source, cells) -%}
{%- set options -%}
  header = true, skip = {{ source.skip or 0 }}, all_varchar = true, strict_mode = true, quote = '"', escape = '"'
  {%- if source.delimiter %}, delim = {{ cuped_sql._literal(d, source.delimiter) }}{% endif %}
{%- endset %}
    select
  {%- for name, cell in cells.items() %} {{ cuped_sql._without_gaps(d, cuped_sql._quote(d, name), source) }} as {{ cell }}{{ ',' if not loop.last }}
  {%- endfor %}
    from {{ cuped_sql._csv_reader(d, [source.file], source, options) }}
    where trim(concat(*columns(*))) <> ''
{%- endmacro %}


{% macro _without_gaps(d, cell, source) %}
  {% do return(cuped_sql._label_from_text(d, cell, source.gaps, false) if source.gaps else cell) %}
{% endmacro %}


{% macro _text_head_query(d, text, most) -%}
select * from ({{ text }}) limit {{ most }}
{%- endmacro %}


{% macro _csv_source(d, text, selected) -%}
(
  select
  {%- for alias, sql in selected.items() %}
    {{ sql }} as {{ alias }}{{ ',' if not loop.last }}
  {%- else %} *
  {%- endfor %}
  from ({{ text }}
  ) as cuped_text
) as cuped_source
{%- endmacro %}


{% macro _label_from_text(d, cell, gaps, trimmed) -%}
case when not {{ cuped_sql._is_group_window(d, 'trim(' ~ cell ~ ')', gaps) }} then {{ 'trim(' ~ cell ~ ')' if trimmed else cell }} end
{%- endmacro %}


{#- Lower case and single spaces, or the spec's own spelling where it has one. -#}
{% macro _merged_spellings(d, label, spellings) -%}
{%- set folded = "trim(regexp_replace(lower(" ~ label ~ "), '[\\s\\pZ]+', ' ', 'g'))" -%}
case {{ folded }}
{%- for key, name in spellings.items() %} when {{ cuped_sql._literal(d, key) }} then {{ cuped_sql._literal(d, name) }}{% endfor %} else {{ folded }} end
{%- endmacro %}


{% macro _boolean_words(value=none) %}
  {% set words = {true: ['true', 't', 'yes', 'y', 'on'], false: ['false', 'f', 'no', 'n', 'off']} %}
  {% do return(words[true] + words[false] if value is none else words[value]) %}
{% endmacro %}


{% macro _try_boolean(d, cell) -%}
case when {{ cuped_sql._is_group_window(d, 'lower(trim(' ~ cell ~ '))', cuped_sql._boolean_words(true)) }} then true
        when {{ cuped_sql._is_group_window(d, 'lower(trim(' ~ cell ~ '))', cuped_sql._boolean_words(false)) }} then false end
{%- endmacro %}


{#- A separator goes only where it groups digits, and under a decimal comma a point is no number. -#}
{% macro _try_number(d, cell, source, doubts_points=false) %}
  {% set sql = cell %}
  {% if source.thousands %}
    {% set mark = '\\pZ' if source.thousands == ' ' else '[' ~ source.thousands ~ ']' %}
    {% set grouped = '\\s*[+-]?[1-9]\\d{0,2}(' ~ mark ~ '\\d{2,3})*' ~ mark ~ '\\d{3}([.,]\\d*)?\\s*' %}
    {% set bare = "regexp_replace({0}, {1}, '', 'g')".format(cell, cuped_sql._literal(d, mark)) %}
    {% set grouped = grouped.replace('[.,]', '[' ~ (source.decimal or '.') ~ ']') %}
    {% set sql = 'case when regexp_full_match({0}, {1}) then {2} else {0} end'.format(cell, cuped_sql._literal(d, grouped), bare) %}
  {% elif doubts_points %}
    {% set sql = 'case when not regexp_full_match({0}, {1}) then {0} end'.format(cell, "'\\s*[+-]?[1-9]\\d{0,2}[.]\\d{3}\\s*'") %}
  {% endif %}
  {% if source.decimal == ',' %}{% set sql = "translate(" ~ sql ~ ", ',.', '.,')" %}{% endif %}
  {% do return('try_cast(' ~ sql ~ ' as double)') %}
{% endmacro %}


{#- A value of some kind, NULL for a gap, or an error. A clean number skips the slow tries, which it would not in a coalesce. -#}
{% macro _from_text(d, cell, name, kind, gaps, source, doubts_points) -%}
{%- set text = 'trim(' ~ cell ~ ')' %}
{%- if kind == 'number' %}
  {%- set what = 'a plain number' %}
  {%- set quick = cuped_sql._try_number(d, cell, source, doubts_points) %}
  {%- set tries = [cuped_sql._try_number(d, text, source, doubts_points), cuped_sql._try_boolean(d, cell) ~ '::double'] %}
{%- elif kind == 'integer' %}
  {%- set what = 'a whole number, as all were when this SQL was written' %}
  {%- set tries = ["case when regexp_full_match({0}, '-?\\d+') then try_cast({0} as bigint) end".format(text)] %}
{%- elif kind == 'boolean' %}
  {%- set what, tries = 'true or false', [cuped_sql._try_boolean(d, cell)] %}
{%- elif kind == 'formatted' %}
  {%- set what = 'a date in the date_format ' ~ source.date_format %}
  {%- set parsed = 'try_strptime({0}, {1})'.format(text, cuped_sql._literal(d, source.date_format)) %}
  {%- set tries = [parsed if '%M' in source.date_format or '%H' in source.date_format else 'cast(' ~ parsed ~ ' as date)'] %}
{%- else %}
  {%- set what = 'a date such as 2026-03-28' %}
  {%- set tries = ["case when regexp_matches({0}, '^\\d{{4}}') then try_cast({0} as {1}) end".format(text, kind)] %}
{%- endif -%}
case{{ ' when ' ~ quick ~ ' is not null then ' ~ quick if quick }} when not {{ cuped_sql._is_group_window(d, text, gaps) }} then coalesce(
      {{ tries | join(',\n      ') }},
      error({{ cuped_sql._literal(d, 'cuped-sql: "' ~ name ~ '" holds "') }} || left({{ text }}, 80) || {{ cuped_sql._literal(d, '", which is not ' ~ what ~ '.') }})
    ) end
{%- endmacro %}


{#- Per column and form of value: the count, an example, and for a label whether two spellings are one number.
    `cells` maps each column to whether it makes a label. -#}
{% macro _forms_query(d, text, cells, gaps, source) -%}
{%- set number = cuped_sql._try_number(d, 'v', source) -%}
-- cuped-sql: the types of the columns that expressions use
select
  cell,
  form,
  count(*),
  min(v),
  form = 'number' and count(distinct case when is_label and form = 'number' then v end)
    > count(distinct case when is_label and form = 'number' then {{ number }} end)
from (
select
  *,
  case
    when cast(try_cast(v as bigint) as varchar) = v then 'integer'
    when regexp_full_match(v, '0\d+|-?\d{19,}') then 'code'
    when {{ number }} is not null then 'number'
    when ({{ cuped_sql._try_boolean(d, 'v') }}) is not null then 'boolean'
  {%- if source.date_format %}
    when try_strptime(v, {{ cuped_sql._literal(d, source.date_format) }}) is not null then 'formatted'
  {%- endif %}
    when regexp_full_match(v, '\d{4}[-/]\d\d?[-/]\d\d?') then 'date'
    when regexp_full_match(v, '\d{4}[-/]\d\d?[-/]\d\d?[ T][\d:.]+') then 'timestamp'
    when regexp_full_match(v, '\d{4}[-/]\d\d?[-/]\d\d?[ T][\d:.]+ ?(Z|UTC|[+-][\d:]+)') then 'timestamptz'
    when regexp_matches(v, '(?i)^(\d\d?[-/]\d\d?[-/]\d\d|\d\d?\.\d\d?\.\d{4}|\d\d?[- ][a-z]{3,9}[- ]\d\d|[a-z]{3,9} \d\d?, \d{4})') then 'local_date'
    when regexp_full_match(v, '[+-]?(\d*[.,]\d+|\d{1,3}([.,''\pZ]\d{3})+([.,]\d+)?)') then 'numeral'
    else 'text'
  end as form
from (
  select
    unnest([{{ cuped_sql._literals(d, cells) }}]) as cell,
    unnest([{{ cells.values() | join(', ') | lower }}]) as is_label,
    trim(unnest([{{ cells | join(', ') }}])) as v
  from ({{ text }})
)
where v not in ({{ cuped_sql._literals(d, gaps) }})
)
group by cell, form
{%- endmacro %}


{#- DuckDB turns a long IN into a join, which every row pays for even in a branch that it never takes. -#}
{% macro _is_group_window(d, text, words) -%}
list_contains([{{ cuped_sql._literals(d, words) }}], {{ text }})
{%- endmacro %}
