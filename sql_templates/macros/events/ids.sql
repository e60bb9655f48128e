{#- The unit's id in raw tables. `raw` is as units.sql describes it. -#}

{#- How the ids of all the tables are compared. Kinds that differ meet as text. -#}
{% macro _id_kind(raw) %}
  {% set tables = [raw] + raw.events + ([raw.attributes] if raw.get('attributes') else []) %}
  {% set kinds = tables | map(attribute='unit.kind') | unique | sort %}
  {% if 'unknown' in kinds %}{% do return('unknown') %}{% endif %}
  {% do return(kinds[0] if kinds | length == 1 else 'number' if kinds == ['integer', 'number'] else 'text') %}
{% endmacro %}


{% macro _unit_key(d, raw, unit) %}
  {% do return(cuped_sql._id_text(d, unit.sql) if cuped_sql._id_kind(raw) == 'text' else unit.sql) %}
{% endmacro %}


{#- Text without the spaces, tabs and line ends around it, in lower case. Looking for them costs less than trimming. -#}
{% macro _bare_text(text) %}
  {% set is_bare = 'ascii({0}) > 32 and ascii(right({0}, 1)) > 32' %}
  {% set trimmed = "trim(replace(replace(replace({0}, chr(9), ' '), chr(10), ' '), chr(13), ' '))" %}
  {% do return(('lower(case when ' ~ is_bare ~ ' then {0} else ' ~ trimmed ~ ' end)').format(text)) %}
{% endmacro %}


{#- True for an id that is not NULL, nor one of the texts that loggers write where they have none. -#}
{% macro _is_id(d, unit) %}
  {% if unit.kind == 'integer' %}{% do return(unit.sql ~ ' is not null') %}{% endif %}
  {% set placeholders = [
    '', 'null', '(null)', '<null>', 'none', 'nil', 'nan', '<na>', 'n/a', 'undefined', 'unknown', '(not set)', 'anonymous',
    '[object object]', '00000000-0000-0000-0000-000000000000', '0' * 32,
  ] %}
  {% set text = cuped_sql._bare_text('cast(' ~ unit.sql ~ ' as ' ~ d.types.text ~ ')') %}
  {% do return(text ~ " not in ('" ~ placeholders | join("', '") ~ "')") %}
{% endmacro %}
