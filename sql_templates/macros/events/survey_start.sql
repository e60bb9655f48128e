{#- A unit that was in its variant before `start` has a treated pre-period, and CUPED would subtract the effect. -#}

{#- The enrolled units by their least and greatest variant before `start`, if they had any, and their present one. -#}
{% macro _earlier_variants_query(d, raw, earlier_rows) -%}
{%- set variant = d.text.format(raw.variant.sql) -%}
-- cuped-sql: were units in their variants before start?
with {{ cuped_sql._firsts_ctes(d, raw, cuped_sql._cutoff_day(d, raw)) }}
select e.min_variant, e.max_variant, u.variant, count(*) as units
from cuped_firsts as u
left join (
  select {{ cuped_sql._unit_key(d, raw, raw.unit) }} as unit_id, min({{ variant }}) as min_variant, max({{ variant }}) as max_variant
  {{ earlier_rows }}
  group by 1
) as e on e.unit_id = u.unit_id
where u.variant is not null
group by 1, 2, 3
limit {{ cuped_sql._most_counts() }}
{%- endmacro %}


{#- Returning units are compared with one another, since they may enrol sooner than new ones, and so at another
    split. If all had one variant that shows nothing, so a group that stays whole is also compared with everyone. -#}
{% macro _check_start(d, raw, run, refuse) %}
  {% set adjusts = raw.pre_days and cuped_sql._columns_of(raw) | map(attribute='gives') | sum(start=[]) | reject('eq', 'post') | list %}
  {% if not (raw.get('start') and adjusts and raw.get('variant')) %}{% do return(none) %}{% endif %}
  {% set earlier_rows = cuped_sql._span_from(d, raw, raw.assignments, none, cuped_sql._day_literal(d, raw.start)) %}
  {% if not run(cuped_sql._any_row_query(earlier_rows)) %}{% do return(none) %}{% endif %}

  {% set most_returning, nearly_all = 0.01, 0.98 %}
  {% set enrolled, returning, groups = {}, {}, {} %}
  {% for least, greatest, variant, units in run(cuped_sql._earlier_variants_query(d, raw, earlier_rows)) %}
    {% for counts in [enrolled] + ([] if least is none else [returning, groups.setdefault((least, greatest), {})]) %}
      {% do counts.update({variant: counts.get(variant, 0) + units | int}) %}
    {% endfor %}
  {% endfor %}
  {% set n_returning, n_enrolled = returning.values() | sum, enrolled.values() | sum %}
  {% for group in groups.values() if n_returning > most_returning * n_enrolled %}
    {% for variant, units in group.items() %}
      {% set stays_whole = units >= nearly_all * group.values() | sum %}
      {% if cuped_sql._favours(group, variant, returning) or stays_whole and cuped_sql._favours(group, variant, enrolled) %}
        {% do refuse('start', n_returning ~ ' of ' ~ n_enrolled ~ ' units were also assigned before ' ~ raw.start
          ~ ', and their variant then goes with their variant now. Their pre-period is already treated, so adjusting'
          ~ ' for it would subtract the effect. Remove start, or set pre_days: 0.') %}
      {% endif %}
    {% endfor %}
  {% endfor %}
{% endmacro %}


{#- Whether a group has more of a variant than chance would draw from a whole that includes it. Both are counts by
    variant. Pearson's statistic is 15 about once in 10,000 times. -#}
{% macro _favours(group, variant, whole) %}
  {% set size, total = group.values() | sum, whole.values() | sum %}
  {% set share = whole[variant] / total %}
  {% set excess = group[variant] - share * size - 0.5 %}
  {% do return(excess > 1 and excess ** 2 > 15 * share * (1 - share) * size * (1 - size / total)) %}
{% endmacro %}
