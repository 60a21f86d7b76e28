{#- Queries on type-2 histories. dayfold's steps run this file too, so it uses little of dbt: see steps/macros.py. -#}


{#- The rows that stood at a moment, or at the end of a day. They have the source's columns only. -#}
{% macro history_as_of(table, at) %}
  {% if not execute %}{{ return(table) }}{% endif %}
  {% set history = dayfold._single(table) %}
  {% set query -%}
select {{ history.columns | map(attribute='sql') | join(', ') }}
from ({{ dayfold._versions(history) }}) as dayfold_versions
where {{ dayfold._stands('dayfold_versions', dayfold._moment(at, history.timezone)) }}
  {%- endset %}
  {{ return(dayfold._subquery(query)) }}
{% endmacro %}


{#- A LEFT JOIN that gives each row the version of its own time. `on` and `at` are SQL for the row's key and time. -#}
{% macro join_version(table, alias, on, at) %}
  {% if not execute %}{{ return('') }}{% endif %}
  {% set history = dayfold._single(table) %}
  {% set parts = [] %}
  {% for value in dayfold._by_key(history, on) %}{% do parts.append('(' ~ value ~ ')') %}{% endfor %}
  {% set clause -%}
left join ({{ dayfold._versions(history) }}) as {{ alias }}
  on {{ dayfold._same_key(dayfold._of(alias, history.key), parts) }}
  and {{ dayfold._stands(alias, dayfold._plain_time('(' ~ at ~ ')', history.timezone)) }}
  {%- endset %}
  {{ return(clause) }}
{% endmacro %}


{#- One history of the columns of several, with the key of the first. Neighbours with equal values are merged. -#}
{% macro join_histories(tables, how='full') %}
  {% if not execute %}{{ return('dayfold_joined') }}{% endif %}
  {% if tables is string or tables is mapping or tables is not sequence or not tables %}
    {% do dayfold._refuse('join_histories takes a list of histories.') %}
  {% endif %}
  {% set sides = [] %}
  {% for table in tables %}{% do sides.append(dayfold._side(dayfold.history(table), sides)) %}{% endfor %}
  {% set there = [] %}
  {% for side in sides %}{% do there.append(side.alias ~ '.dbt_valid_from is not null') %}{% endfor %}
  {% set conditions = {'full': there | join(' or '), 'left': there[0], 'inner': there | join(' and ')} %}
  {% set query -%}
{{ dayfold._with_states(sides, conditions[dayfold._one_of('how', how, conditions | list)]) }},
dayfold_spans as (
  select *, lead(since) over ({{ dayfold._in_time(sides[0].key) }}) as till from dayfold_states
)
select
  {%- for column in dayfold._joined_columns(sides) %} {{ column }},{% endfor %}
  since as dbt_valid_from, till as dbt_valid_to
from dayfold_spans where is_there = 1
  {%- endset %}
  {{ return(dayfold._subquery(query)) }}
{% endmacro %}


{#- A row for each time that a key was added or removed, or that its value of one column changed. -#}
{% macro column_changes(table, column) %}
  {% if not execute %}{{ return(table) }}{% endif %}
  {% set history = dayfold._single(table) %}
  {% set side = dayfold._side(dict(history, chosen=[dayfold._column(history, column)]), []) %}
  {% set query -%}
{{ dayfold._with_states([side], side.alias ~ '.dbt_valid_from is not null') }}
select
  {%- for part in side.key %} k{{ loop.index0 }} as {{ part.sql }},{% endfor %}
  since as changed_at,
  case when is_there = 0 then 'removed' when was_there = 1 then 'changed' else 'added' end as change_type,
  old0 as old_value, v0 as new_value
from dayfold_states where is_there = 1 or was_there = 1
  {%- endset %}
  {{ return(dayfold._subquery(query)) }}
{% endmacro %}


{#- A history as one side of a join, after the `earlier` sides.

    `on` has the columns of the first side that hold its key. If those are the first side's key, the two describe the
    same things. Otherwise it is a lookup, as of a member's plan, and counts only while the first side points at it. -#}
{% macro _side(history, earlier) %}
  {% set first, on = (earlier + [history])[0], [] %}
  {% if history.on and not earlier %}{% do dayfold._refuse('`on` is for the histories after the first.') %}{% endif %}
  {% for name in dayfold._by_key(history, history.on) %}
    {% set hint = ' Say with `on` which of them hold the key of ' ~ history.name ~ '.' %}
    {% do on.append(dayfold._column(first, name, hint)) %}
  {% endfor %}
  {% set is_lookup = on | map(attribute='name') | sort != first.key | map(attribute='name') | sort %}
  {% set own_parts = [] %}
  {% for part in first.key if not is_lookup %}{% do own_parts.append(history.key[on.index(part)]) %}{% endfor %}
  {% set others = history.columns | reject('in', history.key) | list %}
  {{ return(dict(
      history, alias='dayfold_side_' ~ earlier | length, on=on, is_lookup=is_lookup, key=own_parts or history.key,
      chosen=others if history.chosen is none else history.chosen)) }}
{% endmacro %}


{#- The select list of a join's key and values, under their final names. -#}
{% macro _joined_columns(sides) %}
  {% set found, names = [], [] %}
  {% for part in sides[0].key %}
    {% do found.append('k' ~ loop.index0 ~ ' as ' ~ part.sql) %}
    {% do names.append(part.name | lower) %}
  {% endfor %}
  {% for side in sides %}
    {% for column in side.chosen %}
      {% set name = side.prefix ~ column.name %}
      {% if name | lower in names %}
        {% do dayfold._refuse(
            'Two of the joined columns would be named ' ~ name | lower ~ '. Give ' ~ side.name
            ~ ' a prefix or choose its columns, as in dayfold.history(..., prefix=\'other_\').') %}
      {% endif %}
      {#- A plain name stands bare, so that the engine folds its case as it does in the user's query. -#}
      {% set is_bare = side.prefix and modules.re.fullmatch('[A-Za-z_][A-Za-z0-9_]*', name) %}
      {% set number = names | length - sides[0].key | length %}
      {% do found.append('v' ~ number ~ ' as ' ~ (name if is_bare else adapter.quote(name))) %}
      {% do names.append(name | lower) %}
    {% endfor %}
  {% endfor %}
  {{ return(found) }}
{% endmacro %}


{#- A WITH clause that ends in `dayfold_states`: a row for each moment at which a key's values or presence change.

    The key is k0, k1, ..., the values are v0, v1, ..., and the values before are old0, old1, ... -#}
{% macro _with_states(sides, is_there) %}
  {% set first, key, values = sides[0], dayfold._numbered(sides[0].key), [] %}
  {% for side in sides %}{% do values.extend(dayfold._of(side.alias, side.chosen)) %}{% endfor %}
  {% set window = dayfold._in_time(first.key) %}
  {% set clause -%}
with
  {%- for side in sides %}
{{ side.alias }}_versions as ({{ dayfold._versions(side) }}),
  {%- endfor %}
dayfold_moments as (
  select distinct {{ key | join(', ') }}, since from (
  {%- for side in sides %}{% for end in ['dbt_valid_from', 'dbt_valid_to'] %}
    {{ dayfold._moments(first, side, side.alias ~ '.' ~ end) }}{{ '' if loop.last else ' union all' }}
  {%- endfor %}{{ '' if loop.last else ' union all' }}{% endfor %}
  ) as dayfold_ends where since is not null
),
dayfold_values as (
  select dayfold_moments.*, case when {{ is_there }} then 1 else 0 end as is_there
    {%- for value in values %}, {{ value }} as v{{ loop.index0 }}{% endfor %}
  from dayfold_moments
  {%- for side in sides %}
  {%- set wanted = dayfold._of(first.alias, side.on) if side.is_lookup
      else dayfold._numbered(first.key, 'dayfold_moments.') %}
  left join {{ side.alias }}_versions as {{ side.alias }}
    on {{ dayfold._same_key(dayfold._of(side.alias, side.key), wanted) }}
    and {{ dayfold._stands(side.alias, 'dayfold_moments.since') }}
  {%- endfor %}
),
dayfold_neighbours as (
  select *, coalesce(lag(is_there) over ({{ window }}), 0) as was_there
    {%- for value in values %}, lag(v{{ loop.index0 }}) over ({{ window }}) as old{{ loop.index0 }}{% endfor %}
  from dayfold_values
),
dayfold_states as (
  select * from dayfold_neighbours
  where is_there <> was_there
    {%- for value in values %} or (v{{ loop.index0 }} is distinct from old{{ loop.index0 }}){% endfor %}
)
  {%- endset %}
  {{ return(clause) }}
{% endmacro %}


{#- A query for one `end` of a side's versions, with the keys of the first side that it concerns. -#}
{% macro _moments(first, side, end) %}
  {% set parts = dayfold._of(first.alias, first.key) if side.is_lookup else dayfold._of(side.alias, side.key) %}
  {% set query -%}
select {% for part in parts %}{{ part }} as k{{ loop.index0 }}, {% endfor %}{{ end }} as since
    from {{ side.alias }}_versions as {{ side.alias }}
    {%- if side.is_lookup %}
    join {{ first.alias }}_versions as {{ first.alias }}
      on {{ dayfold._same_key(dayfold._of(side.alias, side.key), dayfold._of(first.alias, side.on)) }}
      and {{ dayfold._stands(first.alias, end) }}
    {%- endif %}
  {%- endset %}
  {{ return(query) }}
{% endmacro %}


{#- The window of one key's rows, oldest first. -#}
{% macro _in_time(key) %}
  {% set parts = [] %}
  {% for part in dayfold._numbered(key) %}{% do parts.append(dayfold._spelled('window_key', part)) %}{% endfor %}
  {{ return('partition by ' ~ parts | join(', ') ~ ' order by since') }}
{% endmacro %}


{% macro _stands(alias, moment) %}
  {{ return(alias ~ '.dbt_valid_from <= ' ~ moment
      ~ ' and (' ~ alias ~ '.dbt_valid_to is null or ' ~ alias ~ '.dbt_valid_to > ' ~ moment ~ ')') }}
{% endmacro %}


{#- Only a composite key can have a NULL part. -#}
{% macro _same_key(left, right) %}
  {% if left | length == 1 %}{{ return(left[0] ~ ' = ' ~ right[0]) }}{% endif %}
  {% set conditions = [] %}
  {% for part in left %}{% do conditions.append(dayfold._spelled('same_key', part, right[loop.index0])) %}{% endfor %}
  {{ return(conditions | join(' and ')) }}
{% endmacro %}


{% macro _of(alias, columns) %}
  {% set found = [] %}
  {% for column in columns %}{% do found.append(alias ~ '.' ~ column.sql) %}{% endfor %}
  {{ return(found) }}
{% endmacro %}


{% macro _numbered(key, before='') %}
  {% set found = [] %}
  {% for part in key %}{% do found.append(before ~ 'k' ~ loop.index0) %}{% endfor %}
  {{ return(found) }}
{% endmacro %}
