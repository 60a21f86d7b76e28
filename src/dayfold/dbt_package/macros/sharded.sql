{% macro _sharded(read, allow_empty) %}
  {% set prefix = read.table.rstrip('*') %}
  {% set dated = '_?((?:19|2[01])[0-9]{2})[-_]?([0-9]{2})[-_]?([0-9]{2})((?:[-_](?=.{4})|t)?[0-9]{2}(?:[-_]?[0-9]{2}){0,2})?' %}
  {% set shards, moments = {}, {} %}
  {% for relation in dayfold._tables(read.database, read.schema, prefix) | sort(attribute='identifier') %}
    {% set found = modules.re.fullmatch(dated, relation.identifier[prefix | length:] | lower) %}
    {% set day = found and dayfold._day_in(found.groups()[:3] | join) %}
    {% if day %}
      {% set other = moments.setdefault((day, modules.re.sub('[^0-9]', '', found[4] or '').ljust(6, '0')), relation) %}
      {% if other.identifier != relation.identifier %}
        {% do dayfold._refuse(other ~ ' and ' ~ relation ~ ' are both the shard for ' ~ day ~ '. Rename or drop one.') %}
      {% endif %}
      {% do shards.setdefault(day, []).append(relation) %}
    {% endif %}
  {% endfor %}

  {% set days, chosen = dayfold._chosen(read, shards | list), [] %}
  {% if not allow_empty %}{% do dayfold._check_filled(read, shards, dayfold._needed(read, days)) %}{% endif %}
  {% for day in days %}{% do chosen.extend(shards[day]) %}{% endfor %}
  {% set sql = adapter.dispatch('as_relation', 'dayfold')(dayfold._by_name(chosen)) if chosen[1:] else chosen[0] %}
  {{ return({'layout': 'sharded', 'days': days, 'sql': sql | string}) }}
{% endmacro %}


{#- A shard is often made before it is filled. -#}
{% macro _check_filled(read, shards, days) %}
  {% set probes, filled = [], [] %}
  {% for day in days %}
    {% set number = loop.index0 %}
    {% for shard in shards[day] %}
      {% do probes.append('select ' ~ number ~ ' as n from (select 1 as one from ' ~ shard ~ ' limit 1) as s') %}
    {% endfor %}
  {% endfor %}
  {% for some in probes | batch(62) %}
    {% for row in run_query(some | join(' union all ')) %}{% do filled.append(days[row[0] | int]) %}{% endfor %}
  {% endfor %}
  {% set empty = days | reject('in', filled) | list %}
  {% if empty %}
    {% do dayfold._refuse(
        read.name ~ ' has an empty shard for ' ~ dayfold._listed(empty) ~ '. If that is right, give allow_empty=true.') %}
  {% endif %}
{% endmacro %}


{#- All the shards' rows. A column that one lacks is NULL there, and one whose types do not go together is text. -#}
{% macro _by_name(shards) %}
  {% set columns, spellings = {}, [] %}
  {% for shard in shards %}
    {% do spellings.append({}) %}
    {% for column in adapter.get_columns_in_relation(shard) %}
      {% set key = column.name | trim | lower %}
      {% do spellings[-1].update({key: adapter.quote(column.name)}) %}
      {% do columns.setdefault(key, {'name': adapter.quote(column.name), 'shard': shard, 'families': []}) %}
      {% do columns[key].families.append(dayfold._family(column.dtype)) %}
    {% endfor %}
  {% endfor %}

  {% set selects = [] %}
  {% for shard in shards %}
    {% set spelled, cells = spellings[loop.index0], [] %}
    {% for key, column in columns.items() %}
      {#- A NULL takes its type from a shard that has the column, since not every adapter can spell every type. -#}
      {% set value = spelled.get(key) or '(select ' ~ column.name ~ ' from ' ~ column.shard ~ ' limit 0)' %}
      {% set is_mixed = column.families | unique | list | length > 1 %}
      {% do cells.append(('cast(' ~ value ~ ' as ' ~ dbt.type_string() ~ ')' if is_mixed else value) ~ ' as ' ~ column.name) %}
    {% endfor %}
    {% do selects.append('select ' ~ cells | join(', ') ~ ' from ' ~ shard) %}
  {% endfor %}
  {{ return(selects | join('\nunion all ')) }}
{% endmacro %}


{% macro _family(dtype) %}
  {% set word = dtype | lower %}
  {% if modules.re.fullmatch('u?(tiny|small|big|huge)?int(eger|[0-9]*)|(big)?numeric.*|decimal.*|number.*|float[0-9]*|real|double.*', word) %}
    {{ return('number') }}
  {% endif %}
  {{ return('time' if word.startswith(('date', 'timestamp')) else word) }}
{% endmacro %}
