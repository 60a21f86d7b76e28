{{ config(materialized='daily', description='Sales of the last seven days.') }}

select sum(euros) as euros
from {{ get_external_table('revenue', operation='partition_list', days_back=7) }}
