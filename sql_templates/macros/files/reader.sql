{#- The rows of files, which only DuckDB reads. CSV is read as text, with every option given. -#}

{% macro _files_query(d, pattern) -%}
select file from glob({{ cuped_sql._literal(d, pattern) }}) order by file
{%- endmacro %}

{% macro _parquet_source(d, patterns, ignores_folders=false, has_file_name=false) -%}
{{ "(select * replace (parse_filename(file_name, true) as file_name) from " if has_file_name -}}
read_parquet({{ cuped_sql._text_list(d, patterns) }}, union_by_name = true
  {{- ', hive_partitioning = false' if ignores_folders }}{{ ", filename = 'file_name')" if has_file_name }})
{%- endmacro %}

{#- Per column: the files that have it, and whether joining them would round it to a 4-byte float. -#}
{% macro _parquet_columns_query(d, patterns) -%}
select min(name), list(file_name), bool_or(type = 'FLOAT') and bool_or(type like 'INT%') and not bool_or(type = 'DOUBLE')
from parquet_schema({{ cuped_sql._text_list(d, patterns) }}) group by lower(name)
{%- endmacro %}

{% macro _text_list(d, texts) -%}
[{% for text in texts %}{{ cuped_sql._literal(d, text) }}{{ ', ' if not loop.last }}{% endfor %}]
{%- endmacro %}

{#- With DuckDB's default buffer, a look at the first rows would read 32 MB. -#}
{% macro _csv_arguments(d, patterns, encoding) -%}
{{ cuped_sql._text_list(d, patterns) }}, encoding = {{ cuped_sql._literal(d, encoding) }}, comment = '', hive_partitioning = false,
      buffer_size = 8000000{{ ", compression = 'gzip'" if patterns[0].lower().endswith('.gz') }}
{%- endmacro %}

{% macro _lines_query(d, pattern, encoding, first) -%}
select line from read_csv({{ cuped_sql._csv_arguments(d, [pattern], encoding) }}, auto_detect = false, header = false,
  delim = chr(1), quote = '', escape = '', strict_mode = false, columns = {'line': 'varchar'}) limit {{ first }}
{%- endmacro %}

{% macro _json_keys_query(d, pattern) -%}
select distinct unnest(json_keys(json)) from read_json_objects({{ cuped_sql._literal(d, pattern) }}, format = 'auto', hive_partitioning = false) order by all
{%- endmacro %}

{#- The columns in use, as text. A place is a position in the header, or the column's only value. -#}
{% macro _file_text(d, file, scans, padding, row_count) -%}
{%- for scan, patterns in scans.items() %}
    {{ 'union all ' if not loop.first }}select
  {%- for place in scan.places %}
    {%- if place is string %} {{ cuped_sql._literal(d, place) }}
    {%- elif scan.layout.delimiter %} c{{ place }}
    {%- else %} {{ cuped_sql._json_text(d, file, cuped_sql._quote(d, scan.layout.header[place])) }}
    {%- endif %} as {{ file.columns[loop.index0].alias }}{{ ',' if not loop.last }}
  {%- endfor %}
  {%- if scan.layout.delimiter %}
    from {{ cuped_sql._read_csv(d, scan, patterns) }}
    where {{ cuped_sql._is_data_row(d, file, scan, cuped_sql._literal(d, padding), row_count) }}
    {%- if scan.titled %}{# A stray quote in a title can make DuckDB skip more than it was told to. #}
      and case when (select {{ cuped_sql._is_header(d, scan, cuped_sql._literal(d, padding)) }} from {{ cuped_sql._read_csv(d, scan, patterns) }} limit 1)
        then true else error('cuped-sql: the header is not found on row {{ scan.layout.skip + 1 }}. Remove the rows above it.') end
    {%- endif %}
  {%- else %}
    from read_json({{ cuped_sql._text_list(d, patterns) }}, format = 'auto', hive_partitioning = false,
      columns = { {%- for i in scan.places | select('number') | unique %}{{ cuped_sql._literal(d, scan.layout.header[i]) }}: 'json', {% endfor -%} })
  {%- endif %}
{%- endfor %}
{%- endmacro %}

{#- The number 1.125 becomes 1.1250, whose point cannot be taken for a thousands separator. -#}
{% macro _json_text(d, file, value) -%}
if(json_type({{ value }}) = 'DOUBLE',
      replace(regexp_replace({{ value }}, '^-?[1-9]\d{0,2}\.\d{3}$', '\00'), '.', '{{ file.spec.decimal or '.' }}'),
      {{ value }} ->> '$')
{%- endmacro %}

{#- An empty field is '', and an absent one NULL. DuckDB must stay strict and parallel, or it loses rows after an open quote. -#}
{% macro _read_csv(d, scan, patterns) -%}
{%- set positions = range(scan.layout.width if scan.is_padded else scan.layout.header | length) -%}
read_csv({{ cuped_sql._csv_arguments(d, patterns, scan.encoding) }},
      auto_detect = false, header = false, skip = {{ scan.layout.skip }}, strict_mode = true,
      delim = {{ cuped_sql._literal(d, scan.layout.delimiter) }}, quote = '"', escape = '"',
  {%- if scan.is_padded %} nullstr = chr(1), null_padding = true,
  {%- else %} force_not_null = ['c{{ positions | join("', 'c") }}'],
  {%- endif %}
      columns = { {%- for i in positions %}'c{{ i }}': 'varchar', {% endfor -%} })
{%- endmacro %}

{% macro _is_header(d, scan, padding) -%}
{%- for i in scan.places | select('number') %}{{ ' and ' if not loop.first -}}
  trim(c{{ i }}, {{ padding }}) = {{ cuped_sql._literal(d, scan.layout.header[i]) }}
{%- endfor %}
{%- endmacro %}

{#- False for a header, a footer or an empty row, and an error for a broken one. The header is read as a row and left
    out only if it is as expected: if the columns move after this SQL is written, their names fail as numbers. -#}
{% macro _is_data_row(d, file, scan, padding, row_count) -%}
{%- set header, variant = scan.layout.header, file.places(scan, 'is_variant') %}
{%- set last, used = header | length - 1, scan.places | select('number') | list %}
{%- set read = ([0, last] + used) | unique | list if file.skips_columns and scan.is_padded else range(last + 1) | list %}
{%- set first = 'trim(c0, ' ~ padding ~ ')' %}
{%- set rest_is_blank %}trim(concat(''{% for i in read[1:] %}, c{{ i }}{% endfor %}), {{ padding }}) = ''{% endset -%}
case
      when case when contains(c{{ used[-1] }}, {{ cuped_sql._literal(d, header[used[-1]]) }}) then {{ cuped_sql._is_header(d, scan, padding) }} end then false
  {%- if scan.may_span_lines %}
      {{ cuped_sql._when_quotes_stray(d, file, scan) }}
  {%- endif %}
  {%- for i in range(last + 1, scan.layout.width) if scan.is_padded %}
      when c{{ i }} <> '' then {{ cuped_sql._ragged_row(d, scan, 'many fields. Quote a value that holds the delimiter.') }}
  {%- endfor %}
  {%- if variant and variant[0] is string %}{# With no variant column, a total is labelled in the first one that has a name, or before. #}
    {%- for i in range(header.index(header | select | first) + 1) %}
      {{ cuped_sql._when_totals(d, 'c' ~ i, []) }}
    {%- endfor %}
  {%- endif %}
  {%- if last == 0 %}
      when {{ first }} = '' then error('cuped-sql: an empty row may be a unit with no value. Write NA there, or remove it.')
  {%- endif %}
      when c{{ last }} is not null and c{{ used | max }} >= '0' then true
      when {{ rest_is_blank }} and regexp_full_match({{ first }}, {{ cuped_sql._literal(d, '|' ~ row_count) }}) then false
  {%- if scan.layout.footers %}
      when {{ cuped_sql._is_listed(d, first, scan.layout.footers) }} and (c{{ last }} is null or {{ rest_is_blank }})
    {%- for i in variant | select('number') %}
        and not {{ cuped_sql._is_listed(d, 'lower(trim(concat(c' ~ i ~ ')))', file.known_variants | select | list) }}
    {%- endfor %} then false
  {%- endif %}
      when c{{ last }} is null then {{ cuped_sql._ragged_row(d, scan, 'few fields. Complete it, or remove it if it is a footer.') }}
      else true
    end
{%- endmacro %}

{#- Python finds the line from these details. To name `filename` also keeps DuckDB 1.4 from moving the filter
    above a join, where the conversions would meet the header first. -#}
{% macro _ragged_row(d, scan, words) -%}
{%- set details = ['', 'encoding = ' ~ scan.encoding, 'delimiter = ' ~ scan.layout.delimiter, 'fields = ' ~ scan.layout.header | length, 'start = '] -%}
error('cuped-sql: a row has too {{ words }}' || chr(10) || '  file = ' || filename || {{ cuped_sql._literal(d, details | join('\n  ')) }} || c0)
{%- endmacro %}

{#- Two stray quotes make one value of the rows between them. Unlike those of a real text, its lines then
    have every field, a number where a metric's is, and a known variant. The first test is the cheap one. -#}
{% macro _when_quotes_stray(d, file, scan) -%}
{%- set width, delimiter = scan.layout.header | length, cuped_sql._literal(d, scan.layout.delimiter) %}
{%- set numbers = file.places(scan, 'is_number') | select('number') | list %}
{%- set row %}concat_ws({{ delimiter }}{% for i in range(width) %}, c{{ i }}{% endfor %}){% endset -%}
when false
  {%- for i in range(width) if i not in numbers %}
        or (strlen(c{{ i }}) >= {{ width }} and contains(c{{ i }}, {{ delimiter }}))
  {%- endfor %}
      then case when not regexp_matches({{ row }}, '[\r\n]') then true
        when len([line for line in regexp_split_to_array({{ row }}, '[\r\n]') if len(split(line, {{ delimiter }})) >= {{ width }}
          and len([field for field in [trim(split_part(line, {{ delimiter }}, i + 1)) for i in {{ numbers[:3] }}::integer[]]
            if {{ cuped_sql._try_type(d, file, 'field', 'double') }} is null and not {{ cuped_sql._is_listed(d, 'field', file.gaps) }}]) = 0
  {%- for i in file.places(scan, 'is_variant') | select('number') %}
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
    from read_csv({{ cuped_sql._csv_arguments(d, file.spec.paths, file.spec.encoding or 'utf-8') }},
      header = true, skip = {{ file.spec.skip or 0 }}, all_varchar = true, strict_mode = true, quote = '"', escape = '"'
      {%- if file.spec.delimiter %}, delim = {{ cuped_sql._literal(d, file.spec.delimiter) }}{% endif %})
    where trim(concat(*columns(*))) <> '' and case when regexp_matches(concat(*columns(*)), '\t.*\n|\n.*\t')
      then error('cuped-sql: stray quotes may make one value of several rows. Write this SQL with the file present.') else true end
{%- endmacro %}
