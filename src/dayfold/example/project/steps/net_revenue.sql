{{ config(materialized='daily', description='Sales less refunds.') }}

select (select sum(euros) from {{ get_external_table('revenue') }})
     - (select sum(euros) from {{ get_external_table('raw.refunds') }}) as euros
