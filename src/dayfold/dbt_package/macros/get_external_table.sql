{#- Chosen days of a sharded or partitioned table, as something to select from. The model fails if they are not there.

    `name` is schema.table, database.schema.table, or a source() or ref(). A comment in the compiled SQL, which dbt
    keeps in run_results.json and manifest.json, says which days were read. -#}
{% macro get_external_table(
    name, operation='partition_run_id', layout=none, partition_column=none, partitions=none, days_back=none,
    max_age_days=none, day=none, timezone=none, allow_empty=false
) %}
  {% if not execute %}{{ return(name) }}{% endif %}
  {% set zone = modules.pytz.timezone(timezone or var('dayfold_timezone', 'UTC')) %}
  {% set run_day = dayfold._day(day or var('partition_run_id', run_started_at.astimezone(zone).date())) %}
  {% set read = dayfold._read(name, operation, layout, partition_column, partitions, days_back, max_age_days, run_day) %}

  {% if allow_empty is not boolean %}
    {% do dayfold._refuse('allow_empty is true or false, not ' ~ allow_empty ~ '.') %}
  {% endif %}

  {% set by_own_day = read.layout != 'sharded' and read.column | lower == '_day' %}
  {% set node = dayfold._ledger_node(read) if by_own_day else none %}
  {% if node and node.kind == 'history' %}
    {% set found = dayfold._from_history(read, dayfold._recorded(node)) %}
  {% elif node and (node.kind == 'feed' or node.settings.get('materialized') == 'daily') %}
    {% set found = dayfold._partitioned(read, zone, dayfold._recorded(node)) %}
  {% elif read.layout == 'partitioned' %}
    {% set found = dayfold._partitioned(read, zone, none) %}
  {% else %}
    {% set found = dayfold._sharded(read, allow_empty) %}
  {% endif %}

  {% set note = {'table': read.name, 'operation': read.operation, 'layout': found.layout, 'days': []} %}
  {% for each in found.days %}{% do note.days.append(each.isoformat()) %}{% endfor %}
  {{ return('/* dayfold ' ~ tojson(note).replace('*', '\\u002a') ~ ' */ ' ~ found.sql) }}
{% endmacro %}


{% macro _read(name, operation, layout, partition_column, partitions, days_back, max_age_days, run_day) %}
  {% set operation = dayfold._one_of(
      'operation', operation, ['partition_run_id', 'partition_list', 'most_recent', 'as_of', 'all_partitions']) %}
  {% set layout = layout or ('partitioned' if partition_column else none) %}
  {% set layout = layout and dayfold._one_of('layout', layout, ['sharded', 'partitioned']) %}
  {% if layout == 'sharded' and partition_column %}
    {% do dayfold._refuse("partition_column is for layout='partitioned'. Shards are dated by their names.") %}
  {% elif operation == 'partition_list' and (partitions is none) == (days_back is none) %}
    {% do dayfold._refuse('partition_list takes either partitions=[...] or days_back=N.') %}
  {% elif operation != 'partition_list' and not (partitions is none and days_back is none) %}
    {% do dayfold._refuse('partitions and days_back are for partition_list, not for ' ~ operation ~ '.') %}
  {% elif max_age_days is not none and operation not in ['most_recent', 'as_of'] %}
    {% do dayfold._refuse('max_age_days is for most_recent and as_of, not for ' ~ operation ~ '.') %}
  {% endif %}

  {% set named = [] %}
  {% if partitions is not none %}
    {% for each in (partitions if partitions is iterable and partitions is not string else (partitions ~ '').split(',')) %}
      {% do named.append(dayfold._day(each)) %}
    {% else %}
      {% do dayfold._refuse('partitions is empty. Give at least one day.') %}
    {% endfor %}
  {% elif operation in ['partition_run_id', 'partition_list'] %}
    {% for back in range(1 if days_back is none else dayfold._count('days_back', days_back, 1)) %}
      {% do named.append(run_day - modules.datetime.timedelta(back)) %}
    {% endfor %}
  {% endif %}

  {% set place = dayfold._place(name) %}
  {{ return(dict(place, **{
      'given': name,
      'operation': operation,
      'layout': 'sharded' if place.table.endswith('*') else layout,
      'column': partition_column or '_day',
      'day': run_day,
      'named': named | unique | sort,
      'max_age_days': none if max_age_days is none else dayfold._count('max_age_days', max_age_days, 0),
  })) }}
{% endmacro %}


{#- Those of the chosen days that must have their rows. A read of all days does without the older ones. -#}
{% macro _needed(read, days) %}
  {{ return(days[-1:] if read.operation == 'all_partitions' else days) }}
{% endmacro %}


{#- The days to read, of those that are there. -#}
{% macro _chosen(read, there) %}
  {% set there = there | sort %}
  {% if read.named %}
    {% set missing = read.named | reject('in', there) | list %}
    {% if missing %}{% do dayfold._refuse(read.name ~ ' lacks ' ~ dayfold._listed(missing) ~ '.') %}{% endif %}
    {{ return(read.named) }}
  {% elif read.operation == 'all_partitions' %}
    {{ return(there or dayfold._refuse(read.name ~ ' has no days at all. Check its name and layout.')) }}
  {% endif %}

  {% set newest = (there | select('le', read.day) | list if read.operation == 'as_of' else there)[-1:] %}
  {% if not newest %}
    {% do dayfold._refuse(
        read.name ~ (' has no day up to ' ~ read.day ~ ' yet.' if read.operation == 'as_of' else ' has no days yet.')) %}
  {% endif %}
  {% set age = (read.day - newest[0]).days %}
  {% if read.max_age_days is not none and age > read.max_age_days %}
    {% do dayfold._refuse(
        read.name ~ ' has no day from ' ~ (read.day - modules.datetime.timedelta(read.max_age_days)) ~ ' on yet: '
        ~ newest[0] ~ ' is ' ~ age ~ (' day' if age == 1 else ' days') ~ ' older than ' ~ read.day ~ '.') %}
  {% endif %}
  {{ return(newest) }}
{% endmacro %}
