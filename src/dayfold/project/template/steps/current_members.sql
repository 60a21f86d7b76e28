{{ config(materialized='view') }}
select member_id, status, plan, dbt_valid_from as since
from {{ ref('members_history') }}
where dbt_valid_to is null
