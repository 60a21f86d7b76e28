{{ config(materialized='script', description='Any statements, run as they are written.') }}
create table if not exists plan_counts (plan text, members integer);
delete from plan_counts;
insert into plan_counts select plan, count(*) from {{ ref('current_members') }} group by plan;
