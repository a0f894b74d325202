{{ config(materialized='incremental', incremental_strategy='merge', unique_key='order_id') }}

select * from {{ ref('order_events') }}
{% if is_incremental() %}
where event_id > (select max(event_id) from {{ this }})
{% endif %}
qualify event_id = max(event_id) over (partition by order_id)
