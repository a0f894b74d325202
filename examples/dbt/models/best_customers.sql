{{ config(materialized='materialized_view') }}

select customer, total from {{ ref('customer_totals') }} where total >= 75
