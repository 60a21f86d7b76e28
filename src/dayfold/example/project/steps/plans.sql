{{ config(materialized='daily', description='Members on each plan.') }}

select plan, count(*) as members
from {{ ref('members_history') }}
where dbt_valid_from <= '{{ run_day }}' and (dbt_valid_to is null or dbt_valid_to > '{{ run_day }}')
group by plan
