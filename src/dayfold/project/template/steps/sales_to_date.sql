{{ config(materialized='table', description='Built anew when a day of sales is added or changed.') }}
select plan, sum(orders) as orders, sum(amount) as amount
from {{ ref('sales') }}
group by plan
