# yaml-language-server: $schema=schemas/project.json
name: "PROJECT_NAME"
timezone: UTC
schedule: "30 6 * * *" # for Airflow and `dayfold run --watch`

targets: # the first is the default; choose another with --target
  dev:
    db: dev.duckdb
    files: data
  prod:
    db: ${DAYFOLD_PROD_DB}
    files: ${DAYFOLD_PROD_FILES}

formats:
  headless:
    separator: "|"
    header: false
    nulls: ['\N']
    date_formats: ["%d.%m.%Y"]
