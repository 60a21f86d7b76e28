{{ config(materialized='daily', description='Sales of the day by currency, in euros.') }}

select orders.currency, round(sum(orders.amount * rates.euros), 2) as euros
from {{ get_external_table('raw.orders') }} as orders
join {{ get_external_table('finance.rates', operation='as_of', partition_column='day') }} as rates using (currency)
group by orders.currency
