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

{#- The columns in use, as text. A place is a position in the header, or the column's only value.
    The JSON number 1.125 becomes 1.1250, whose point cannot be taken for a thousands separator. -#}
{% macro _file_text(d, file, groups, padding, row_count) -%}
{%- for patterns, layout, places, encoding, may_span_lines, _ in groups %}
    {{ 'union all ' if not loop.first }}select
  {%- for place in places %}
    {%- set key = cuped_sql._quote(d, layout.header[place]) if place is number %}
    {%- if place is string %} {{ cuped_sql._literal(d, place) }}
    {%- elif layout.delimiter %} c{{ place }}
    {%- else %} if(json_type({{ key }}) = 'DOUBLE', replace(regexp_replace({{ key }}, '^-?[1-9]\d{0,2}\.\d{3}$', '\00'), '.', '{{ file.spec.decimal or '.' }}'), {{ key }} ->> '$')
    {%- endif %} as {{ file.columns[loop.index0].alias }}{{ ',' if not loop.last }}
  {%- endfor %}
  {%- if layout.delimiter %}
    from {{ cuped_sql._csv_rows(d, file, patterns, layout, places, encoding, may_span_lines, padding, row_count) }}
  {%- else %}
    from read_json({{ cuped_sql._text_list(d, patterns) }}, format = 'auto', hive_partitioning = false,
      columns = { {%- for i in places | select('number') | unique %}{{ cuped_sql._literal(d, layout.header[i]) }}: 'json', {% endfor -%} })
  {%- endif %}
{%- endfor %}
{%- endmacro %}

{#- The rows that are no header, footer or empty row. The header is read as a row and left out only if it is as
    expected: if the columns move after this SQL is written, their names fail as numbers.
    DuckDB must stay strict and parallel, or it loses rows after an open quote without a word. It then pads short
    rows only where no value spans lines, and of a long such file only the first, the last and the used columns are read. -#}
{% macro _csv_rows(d, file, patterns, layout, places, encoding, may_span_lines, padding, row_count) -%}
{%- set last, used = layout.header | length - 1, places | select('number') | list %}
{%- set is_padded = last > 0 and not may_span_lines %}
{%- set all = range(layout.width if is_padded else last + 1) | list %}
{%- set delimiter = cuped_sql._literal(d, layout.delimiter) %}
{%- set first = 'trim(c0, ' ~ cuped_sql._literal(d, padding) ~ ')' %}
{%- set numbers, variant = [], [] %}
{%- for column in file.columns %}
  {%- if column.is_number %}{% do numbers.append(places[loop.index0]) %}{% endif %}
  {%- if column.is_variant %}{% do variant.append(places[loop.index0]) %}{% endif %}
{%- endfor %}
{%- set has_one_variant = variant | select('string') | list %}
{%- set read = ([0, last] + used) | unique | sort if file.is_long and is_padded and not has_one_variant else all[:last + 1] %}
{%- set row = 'concat_ws({}, c{})'.format(delimiter, (read + all[last + 1:]) | join(', c')) %}
{%- set rest_is_blank = "trim(concat('', c{}), {}) = ''".format(read[1:] | join(', c'), cuped_sql._literal(d, padding)) if last else 'true' %}
{%- set is_header %}{% for i in used %}{{ ' and ' if not loop.first -}}
  trim(c{{ i }}, {{ cuped_sql._literal(d, padding) }}) = {{ cuped_sql._literal(d, layout.header[i]) }}
{%- endfor %}{% endset %}
{%- set reader %}read_csv({{ cuped_sql._csv_arguments(d, patterns, encoding) }},
      auto_detect = false, header = false, skip = {{ layout.skip }}, delim = {{ delimiter }}, strict_mode = true, quote = '"', escape = '"',
      {%- if is_padded %} nullstr = chr(1), null_padding = true,{% else %} force_not_null = ['c{{ all | join("', 'c") }}'],{% endif %}
      columns = { {%- for i in all %}'c{{ i }}': 'varchar'{{ ', ' if not loop.last }}{% endfor -%} })
{%- endset -%}
{{ reader }}
    where case
      when case when contains(c{{ used[-1] }}, {{ cuped_sql._literal(d, layout.header[used[-1]]) }}) then {{ is_header }} end then false
  {%- if may_span_lines %}
      when false{% for i in all if i not in numbers %}
        or (strlen(c{{ i }}) >= {{ all | length }} and contains(c{{ i }}, {{ delimiter }})){% endfor %}
        then {{ cuped_sql._check_quotes(d, file, row, delimiter, all | length, numbers | select('number') | list, variant | select('number') | list) }}
  {%- endif %}
  {%- for i in all[last + 1:] %}
      when c{{ i }} <> '' then error('cuped-sql: a row has too many fields: ' || {{ row }} || '. Quote a value that holds the delimiter.')
  {%- endfor %}
  {%- if has_one_variant %}
      {{ cuped_sql._when_totals(d, 'c0', []) }}
  {%- endif %}
  {%- if not last %}
      when {{ first }} = '' then error('cuped-sql: an empty row may be a unit with no value. Write NA there, or remove it.')
  {%- endif %}
      when c{{ last }} is not null and c{{ used | max }} >= '0' then true
      when {{ rest_is_blank }} and regexp_full_match({{ first }}, {{ cuped_sql._literal(d, '|' ~ row_count) }}) then false
  {%- if layout.footers %}
      when {{ cuped_sql._is_listed(d, first, layout.footers) }} and (c{{ last }} is null or {{ rest_is_blank }})
    {%- for i in variant | select('number') %}
        and not {{ cuped_sql._is_listed(d, 'lower(trim(concat(c' ~ i ~ ')))', file.known_variants | select | list) }}
    {%- endfor %} then false
  {%- endif %}
      when c{{ last }} is null then error('cuped-sql: a row has too few fields: ' || {{ row }}
        || '. Complete it, or remove it if it is a footer.' || chr(10) || '  file = ' || filename)
      else true
    end
  {%- if layout.skip %}{# A stray quote in a title can make DuckDB skip more than it was told to. #}
      and case when (select {{ is_header }} from {{ reader }} limit 1) then true
        else error('cuped-sql: the header is not found on row {{ layout.skip + 1 }}. Remove the rows above it.') end
  {%- endif %}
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
    from read_csv({{ cuped_sql._csv_arguments(d, file.spec.paths, file.spec.encoding or 'utf-8') }},
      header = true, skip = {{ file.spec.skip or 0 }}, all_varchar = true, strict_mode = true, quote = '"', escape = '"'
      {%- if file.spec.delimiter %}, delim = {{ cuped_sql._literal(d, file.spec.delimiter) }}{% endif %})
    where trim(concat(*columns(*))) <> '' and case when regexp_matches(concat(*columns(*)), '\t.*\n|\n.*\t')
      then error('cuped-sql: stray quotes may make one value of several rows. Write this SQL with the file present.') else true end
{%- endmacro %}
