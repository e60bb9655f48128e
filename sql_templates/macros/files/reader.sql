{#- The rows of files, which only DuckDB reads. CSV is read as text, with every option given. -#}

{% macro _files_query(d, pattern) -%}
select file from glob({{ cuped_sql._literal(d, pattern) }}) order by file
{%- endmacro %}

{% macro _parquet_source(d, pattern) -%}
read_parquet({{ cuped_sql._literal(d, pattern) }}, union_by_name = true)
{%- endmacro %}

{#- Per column: the files that have it, and whether joining them would round it to a 4-byte float. -#}
{% macro _parquet_columns_query(d, pattern) -%}
select min(name), list(file_name), bool_or(type = 'FLOAT') and bool_or(type like 'INT%') and not bool_or(type = 'DOUBLE')
from parquet_schema({{ cuped_sql._literal(d, pattern) }}) group by lower(name)
{%- endmacro %}

{% macro _text_list(d, texts) -%}
[{% for text in texts %}{{ cuped_sql._literal(d, text) }}{{ ', ' if not loop.last }}{% endfor %}]
{%- endmacro %}

{% macro _csv_arguments(d, patterns, source) -%}
{{ cuped_sql._text_list(d, patterns) }}, encoding = '{{ source.encoding or 'utf-8' }}', comment = '', hive_partitioning = false
{%- if patterns[0].lower().endswith('.gz') %}, compression = 'gzip'{% endif %}
{%- endmacro %}

{#- The first lines, and of the next 100,000 those that may be empty rows. -#}
{% macro _lines_query(d, pattern, source, first) -%}
select line from (
  select line, row_number() over () as number
  from read_csv({{ cuped_sql._csv_arguments(d, [pattern], source) }}, auto_detect = false, header = false,
    delim = chr(1), quote = '', escape = '', strict_mode = false, columns = {'line': 'varchar'})
  limit {{ first + 100000 }}
) where number <= {{ first }} or regexp_full_match(line, '\W+|\(\d+ row.*') order by number
{%- endmacro %}

{#- The columns in use, without headers and empty rows. The header is read as a row and left out only if it
    is as expected: if the columns move after this SQL is written, their names fail as numbers. -#}
{% macro _csv_text(d, file, parts, padding, empty_row) -%}
{%- for patterns, layout, positions in parts %}
  {%- set all = range(layout.header | length) | list %}
  {%- set numbers = positions | selectattr('0.is_number') | map('last') | list %}
  {%- set variant = positions | selectattr('0.is_variant') | map('last') | list %}
  {%- set delimiter = cuped_sql._literal(d, layout.delimiter) %}
  {%- set row = 'concat_ws({}, c{})'.format(delimiter, all | join(', c')) %}
  {%- set is_empty = 'regexp_full_match(concat(c{}), {})'.format(all | join(', c'), cuped_sql._literal(d, empty_row)) %}
  {%- set is_header %}{% for _, i in positions %}{{ ' and ' if not loop.first -}}
    trim(c{{ i }}, {{ cuped_sql._literal(d, padding) }}) = {{ cuped_sql._literal(d, layout.header[i]) }}
  {%- endfor %}{% endset %}
  {%- set last_used = positions[-1][1] %}
  {#- Only a field that is absent is NULL. DuckDB allows a trailing delimiter only under its default nullstr. #}
  {%- set reader %}read_csv({{ cuped_sql._csv_arguments(d, patterns, file.source) }},
      auto_detect = false, header = false, skip = {{ layout.skip }}, delim = {{ delimiter }},
      strict_mode = true, quote = '"', escape = '"',
      {%- if layout.has_short_empty_rows %} nullstr = chr(1), null_padding = true, parallel = false,
      {%- else %} force_not_null = ['c{{ all | join("', 'c") }}'],{% endif %}
      columns = { {%- for i in all %}'c{{ i }}': 'varchar'{{ ', ' if not loop.last }}{% endfor -%} })
  {%- endset %}
    {{ 'union all ' if not loop.first }}select
  {%- for column, i in positions %} c{{ i }} as {{ column.alias }}{{ ',' if not loop.last }}{% endfor %}
    from {{ reader }}
    where case
  {%- if layout.has_short_empty_rows %}
      when c{{ all | last }} is null and not {{ is_empty }}
        then error('cuped-sql: a row has too few fields: ' || {{ row }} || '. Complete or remove it.')
  {%- endif %}
      when case when contains(c{{ last_used }}, {{ cuped_sql._literal(d, layout.header[last_used]) }}) then {{ is_header }} end
        then false
      when false{% for i in all if i not in numbers %}
        or (strlen(c{{ i }}) >= {{ all | length }} and contains(c{{ i }}, {{ delimiter }})){% endfor %}
        then {{ cuped_sql._check_quotes(d, file, row, delimiter, all | length, numbers, variant) }}
      when c{{ positions[0][1] }} >= '0' then true
      else not {{ is_empty }}
    end
  {%- if layout.skip %}{# A stray quote in a title can make DuckDB skip more than it was told to. #}
      and case when (select {{ is_header }} from {{ reader }} limit 1) then true
        else error('cuped-sql: the header is not found on row {{ layout.skip + 1 }}. Remove the rows above it.') end
  {%- endif %}
{%- endfor %}
{%- endmacro %}

{#- Two stray quotes make one value of the rows between them. Unlike those of a real text, its lines then
    have every field, a number where a metric's is, and a known variant. `numbers` and `variant` list positions. -#}
{% macro _check_quotes(d, file, row, delimiter, width, numbers, variant) -%}
case when not regexp_matches({{ row }}, '[\r\n]') then true
        when len([line for line in regexp_split_to_array({{ row }}, '[\r\n]') if len(split(line, {{ delimiter }})) >= {{ width }}
          and len([field for field in [trim(split_part(line, {{ delimiter }}, i + 1)) for i in {{ numbers[:3] }}::integer[]]
            if {{ cuped_sql._try_type(d, file, 'field', 'double') }} is null and not {{ cuped_sql._is_listed(d, 'field', file.gaps) }}]) = 0
  {%- for i in variant %}
          and list_contains({{ cuped_sql._text_list(d, file.known_variants) }} || [lower(trim(c{{ i }}))],
            lower(trim(split_part(line, {{ delimiter }}, {{ i + 1 }}))))
  {%- endfor %}]) < 2 then true
        else error('cuped-sql: stray quotes make one value of several rows, from: ' || left({{ row }}, 60)
          || '... Remove them, or save the file with its values quoted.') end
{%- endmacro %}

{#- For a file that could not be looked at: DuckDB finds the delimiter and the names when the query runs. -#}
{% macro _absent_csv_text(d, file) %}
    select
  {%- for column in file.columns %} {{ cuped_sql._quote(d, column.name) }} as {{ column.alias }}{{ ',' if not loop.last }}{% endfor %}
    from read_csv({{ cuped_sql._csv_arguments(d, [file.source.file], file.source) }},
      header = true, skip = {{ file.source.skip or 0 }}, all_varchar = true, strict_mode = true, quote = '"', escape = '"'
      {%- if file.source.delimiter %}, delim = {{ cuped_sql._literal(d, file.source.delimiter) }}{% endif %})
    where trim(concat(*columns(*))) <> '' and case when regexp_matches(concat(*columns(*)), '\t.*\n|\n.*\t')
      then error('cuped-sql: stray quotes may make one value of several rows. Write this SQL with the file present.') else true end
{%- endmacro %}
