{#- As on Redshift, dispatch finds the dialect of an adapter with another name. -#}
{% if execute and flags.WHICH == 'build' %}{% do cuped_sql._dialect('redshift') %}{% endif %}
select 1 as one
