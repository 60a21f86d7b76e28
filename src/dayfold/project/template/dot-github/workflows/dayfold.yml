# Checks the project on its first target. Set the repository variable DAYFOLD_SOURCE to the URL of dayfold's git
# repository, as in git+https://HOST/PATH/dayfold.git@COMMIT, or of a wheel built from it.
name: dayfold
on: [push, pull_request]
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          DAYFOLD_SOURCE: ${{ vars.DAYFOLD_SOURCE }}
        run: pip install "dayfold[airflow] @ ${DAYFOLD_SOURCE:?set this repository variable}"
      - name: Check specs, templates, references, SQL and columns
        # To check for production's engine too, add: dayfold validate --target prod --dialect snowflake
        run: dayfold validate
      - name: Build every node from the sample data
        # 75 says that newer days have not arrived, and in a sample they never do.
        run: dayfold run || test $? = 75
      - name: Load the DAG
        run: python dags/project_dag.py
