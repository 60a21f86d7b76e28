{#- The tables and views of a schema that begin with a prefix, whatever their case. -#}
{% macro _tables(database, schema, prefix) %}
  {% set found = [] %}
  {% for home, table in adapter.dispatch('list_tables', 'dayfold')(database, schema) %}
    {% if table.lower().startswith(prefix.lower()) %}
      {% do found.append(api.Relation.create(
          database=database, schema=home, identifier=table, quote_policy={'schema': true, 'identifier': true})) %}
    {% endif %}
  {% endfor %}
  {{ return(found) }}
{% endmacro %}


{% macro _table(database, schema, name) %}
  {% for relation in dayfold._tables(database, schema, name) if relation.identifier | lower == name | lower %}
    {{ return(relation) }}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}


{% macro _text(value) %}
  {{ return("'" ~ dbt.escape_single_quotes(value) ~ "'") }}
{% endmacro %}


{#- Rows of a schema's and a table's name. -#}
{% macro default__list_tables(database, schema) %}
  {% set catalog = api.Relation.create(database=database).include(schema=false, identifier=false) %}
  {{ return(run_query(
      'select table_schema, table_name from ' ~ (catalog ~ '.' if target.type != 'duckdb' else '')
      ~ 'information_schema.tables where lower(table_schema) = lower(' ~ dayfold._text(schema)
      ~ ') and lower(table_catalog) = lower(' ~ dayfold._text(database) ~ ')').rows) }}
{% endmacro %}


{% macro bigquery__list_tables(database, schema) %}
  {% if not adapter.check_schema_exists(database, schema) %}{{ return([]) }}{% endif %}
  {{ return(run_query(
      'select table_schema, table_name from ' ~ adapter.quote(database) ~ '.' ~ adapter.quote(schema)
      ~ '.INFORMATION_SCHEMA.TABLES').rows) }}
{% endmacro %}


{% macro spark__list_tables(database, schema) %}
  {% if not adapter.check_schema_exists(database, schema) %}{{ return([]) }}{% endif %}
  {% set found = [] %}
  {% for row in run_query('show tables in ' ~ (adapter.quote(database) ~ '.' if database else '') ~ adapter.quote(schema)) %}
    {% do found.append([schema, row[1]]) %}
  {% endfor %}
  {{ return(found) }}
{% endmacro %}


{#- A query after FROM, whether or not an alias follows. -#}
{% macro default__as_relation(query) %}
  {{ return('(' ~ query ~ ')') }}
{% endmacro %}


{#- Before version 16 a subquery must have an alias, whereas a join may or may not. -#}
{% macro postgres__as_relation(query) %}
  {% set name = 'dayfold_read_' ~ local_md5(query)[:8] %}
  {{ return('((' ~ query ~ ') as ' ~ name ~ ' cross join (select) as ' ~ name ~ '_once)') }}
{% endmacro %}


{% macro redshift__as_relation(query) %}
  {{ return(dayfold.default__as_relation(query)) }}
{% endmacro %}


{#- The days that are done, each with its number of rows, if dayfold builds the table day by day and its ledger can be
    read. Otherwise none. -#}
{% macro _recorded(read) %}
  {% set ledger = dayfold._table(read.database, 'dayfold_meta', 'ledger') %}
  {% if not ledger %}{{ return(none) }}{% endif %}
  {% set node = dayfold._text((read.schema ~ '.' ~ read.table) | lower) %}
  {% set kinds = run_query(
      'select status, detail from ' ~ ledger ~ ' where node = ' ~ node ~ " and subject = 'node' order by seq desc limit 1") %}
  {% if not (kinds.rows and (kinds[0][0] == 'feed' or fromjson(kinds[0][1]).get('materialized') == 'daily')) %}
    {{ return(none) }}
  {% endif %}
  {% set days = {} %}
  {% for row in run_query(
      'select cast(l.day as date), status, row_count from ' ~ ledger ~ ' as l where node = ' ~ node
      ~ " and subject = 'day' and status in ('done', 'retracted', 'dropped') order by seq") %}
    {% do days.pop(dayfold._day(row[0]), none) %}
    {% if row[1] == 'done' %}{% do days.update({dayfold._day(row[0]): row[2] | int}) %}{% endif %}
  {% endfor %}
  {{ return(days) }}
{% endmacro %}
