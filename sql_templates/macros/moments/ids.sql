{#- Units' and clusters' ids. -#}

{#- An id in which empty or blank text is NULL. Nearly every id passes the first test, which costs far less. -#}
{% macro _id_key(d, column) %}
  {% if column.kind not in ['text', 'unknown'] %}{% do return(column.sql) %}{% endif %}
  {% set text = column.sql if column.kind == 'text' else d.text.format(column.sql) %}
  {% do return("case when {0} >= '!' then {1} when regexp_replace({2}, {3}, '') <> '' then {1} end".format(
    d.text_order.format(text), column.sql, text, cuped_sql._literal(d, '^\\s+'))) %}
{% endmacro %}


{#- The names that say that their column is a unit's id, the likeliest unit of randomisation first: a person, then a
    device, then what people may share. Most words need their suffix, as `device` or `member` alone is a category. -#}
{% macro _id_like_names(names) %}
  {% set words = ['user', 'uid', 'unit', 'visitor', 'member', 'subscriber', 'player', 'participant', 'subject', 'patient',
                  'person', 'customer', 'cust', 'distinct', 'anonymous', 'anon', 'userpseudo', 'device', 'cookie',
                  'client', 'account'] %}
  {% set prefixes = ['', 'anon', 'anonymous', 'app', 'external', 'full', 'hashed', 'internal', 'unique'] %}
  {% set suffixes = ('id', 'uuid', 'guid', 'key', 'hash', 'idhash') %}
  {% set whole_names = {'user': 'user', 'username': 'user', 'iduser': 'user', 'uid': 'uid'} %}
  {% set found = [] %}
  {% for name in names %}
    {% set plain = name.lower().replace('_', '').replace(' ', '').replace('-', '').replace('.', '') %}
    {% if plain in whole_names %}
      {% do found.append((words.index(whole_names[plain]), name)) %}
    {% elif plain.endswith(suffixes) %}
      {% for word in words if word in plain %}
        {% set prefix, _, suffix = plain.rpartition(word) %}
        {% if prefix in prefixes and suffix in suffixes %}{% do found.append((words.index(word), name)) %}{% endif %}
      {% endfor %}
    {% endif %}
  {% endfor %}
  {% do return(found | sort | map('last') | list) %}
{% endmacro %}


{#- Of the rows with a variant: how many there are, how many have an id, and how many ids they have. Any type can be
    hashed, and hashes are quicker to count than text.

    With `one_in`, two samples are counted together. That of ids has all the rows of each, however far apart they
    are. That of rows shows a few ids with very many rows, which the first may miss. -#}
{% macro _id_counts_query(d, source, variant, column, one_in=none) -%}
{%- set id = column.sql %}
{%- set counted = id if column.kind == 'integer' else 'case when ' ~ id ~ ' is not null then ' ~ d.hash.format(id) ~ ' end' %}
{%- set rows -%}
(
  select {{ variant.sql if variant else 1 }} as variant, {{ counted }} as unit_id
  from {{ source }}
  {%- if one_in %}
  where {{ d.hash.format(id) }} % {{ one_in }} = 0 or {{ d.one_row_in.format(one_in) }}
  {%- endif %}
) as cuped_ids
{%- endset %}
{%- set unit = {'sql': 'unit_id', 'kind': 'integer' if column.kind == 'integer' else 'other'} -%}
{{ cuped_sql._unit_counts_query(d, {'source': rows, 'variant': {'sql': 'variant'}, 'unit': unit}) }}
{%- endmacro %}


{#- For dbt, where nothing can run ahead of the scan: the repeats in the first of plan.ids that shows the rows not to be
    units, or 0. The rule and its constants are those of cuped_sql/sources/ids.py. -#}
{% macro _repeated_ids_select(d, plan) %}
  {%- set flag_values, most_repeats = 2, 0.01 %}
  select 0 as null_units, case
  {%- for column in plan.ids %}
    {%- set n_rows, named, ids = 'rows_' ~ loop.index, 'named_' ~ loop.index, 'ids_' ~ loop.index %}
    when {{ ids }} > {{ flag_values }} and {{ named }} - {{ ids }} > {{ most_repeats }} * {{ n_rows }} then {{ named }} - {{ ids }}
    when {{ ids }} > {{ flag_values }} and 2 * {{ named }} > {{ n_rows }} then 0
  {%- endfor %}
  else 0 end as repeated_rows
  {%- for column in plan.ids %}
  {{ 'from' if loop.first else 'cross join' }} (
{{ cuped_sql._id_counts_query(d, plan.source, plan.variant, column) }}
  ) as counts_{{ loop.index }} (rows_{{ loop.index }}, named_{{ loop.index }}, ids_{{ loop.index }})
  {%- endfor %}
{% endmacro %}


{% macro _most_repeated_id_query(d, source, variant, column) -%}
-- cuped-sql: the id with the most rows
select {{ d.text.format(column.sql) }}, count(*)
from {{ source }}
where {{ column.sql }} is not null{% if variant %} and {{ variant.sql }} is not null{% endif %}
group by 1
order by 2 desc, 1
limit 1
{%- endmacro %}


{% macro _keep_columns_statement(d, name, source, columns) -%}
-- cuped-sql: read the file
{{ d.create_temporary.format(name) }}
select {{ columns | join(', ') }} from {{ source }}
{%- endmacro %}
