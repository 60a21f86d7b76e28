{% macro _refuse(why) %}
  {% do exceptions.raise_compiler_error(why) %}
{% endmacro %}


{% macro _one_of(option, given, choices) %}
  {% set word = given | string | trim | lower %}
  {% if word not in choices %}
    {% do dayfold._refuse(option ~ ' is one of ' ~ choices | join(', ') ~ ", not '" ~ given ~ "'.") %}
  {% endif %}
  {{ return(word) }}
{% endmacro %}


{% macro _count(option, given, least) %}
  {% if not (modules.re.fullmatch('[0-9]+', given | string) and least <= given | int <= 40000) %}
    {% do dayfold._refuse(option ~ ' is a whole number from ' ~ least ~ ' to 40,000, not ' ~ given ~ '.') %}
  {% endif %}
  {{ return(given | int) }}
{% endmacro %}


{#- The day that text begins with, or none. -#}
{% macro _day_in(text) %}
  {% set found = modules.re.match('([1-8][0-9]{3})([0-9]{2})([0-9]{2})', text)
      or modules.re.match('([1-8][0-9]{3})[-_/.]([0-9]{1,2})[-_/.]([0-9]{1,2})', text) %}
  {% if not found %}{{ return(none) }}{% endif %}
  {% set year, month, day = found.groups() | map('int') | list %}
  {% if not 1 <= month <= 12 %}{{ return(none) }}{% endif %}
  {% set counted = modules.datetime.date(year, month, 1) + modules.datetime.timedelta(day - 1) %}
  {{ return(counted if counted.month == month else none) }}
{% endmacro %}


{% macro _day(given) %}
  {{ return(dayfold._day_in(given | string | trim)
      or dayfold._refuse("'" ~ given ~ "' is not a day. Write 2024-03-04 or 20240304.")) }}
{% endmacro %}


{#- The first and last of each run of consecutive days. -#}
{% macro _unbroken(days) %}
  {% set runs = [] %}
  {% for day in days %}
    {% do runs.append([runs.pop()[0] if runs and (day - runs[-1][1]).days == 1 else day, day]) %}
  {% endfor %}
  {{ return(runs) }}
{% endmacro %}


{% macro _listed(days) %}
  {% set words = [] %}
  {% for first, last in dayfold._unbroken(days) %}
    {% do words.append(first if first == last else first ~ ' to ' ~ last) %}
  {% endfor %}
  {{ return(words[:8] | join(', ') ~ (' and ' ~ (words | length - 8) ~ ' more' if words[8:] else '')) }}
{% endmacro %}
