{{ config(materialized='daily', description="Each day's sales, by the plan that the member had on that day.") }}
select members.plan, count(*) as orders, sum(orders.amount) as amount
from {{ get_external_table('raw.orders', operation='partition_run_id') }} as orders
left join {{ get_external_table('raw.members', operation='as_of') }} as members
  on members.member_id = orders.member_id
group by members.plan
