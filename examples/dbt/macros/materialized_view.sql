{#
  The first run creates the view and later runs refresh it. Changed SQL or --full-refresh replaces it.
  `meta={'refresh': ...}` is what follows REFRESH in CREATE: 'manual', 'on read' or "every '5 minutes'".
#}
{% materialization materialized_view, adapter='duckdb' %}
  {% set existing = load_cached_relation(this) %}
  {% set view = this.incorporate(type='view') %}
  {% set policy = config.get('meta', {}).get('refresh', 'manual') %}

  {{ run_hooks(pre_hooks, inside_transaction=False) }}
  {{ run_hooks(pre_hooks, inside_transaction=True) }}

  {% set definition = openivm_definition(view) %}
  {% if existing is not none and definition is none %}
    {{ adapter.drop_relation(existing) }}
  {% endif %}
  {% set unchanged = definition == compiled_code | trim and not should_full_refresh() %}

  {# Outside a transaction, models that share a source take turns where they would conflict. #}
  {% call statement('main', auto_begin=False, fetch_result=True) %}
    {% if unchanged %}
      alter materialized view {{ view }} set refresh {{ policy }};
      refresh materialized view {{ view }}
    {% else %}
      create or replace materialized view {{ view }} refresh {{ policy }} as {{ compiled_code }}
    {% endif %}
  {% endcall %}
  {# The method or strategy, and any reason for rerunning the query, go into dbt's log. #}
  {% set _, how, reason = load_result('main').data[0][:3] %}
  {% set message = ('refreshed: ' if unchanged else 'created: ') ~ how ~ (' (' ~ reason ~ ')' if reason else '') %}
  {% do store_raw_result('main', message=message, code='OK', rows_affected=-1) %}

  {% call statement('begin') %} select 1 {% endcall %}
  {% do persist_docs(view, model) %}
  {{ run_hooks(post_hooks, inside_transaction=True) }}
  {{ adapter.commit() }}
  {{ run_hooks(post_hooks, inside_transaction=False) }}
  {{ return({'relations': [view]}) }}
{% endmaterialization %}

{# The query of the materialized view `relation`, or none if there is no such view. #}
{% macro openivm_definition(relation) %}
  {% set name = [relation.database, relation.schema, relation.identifier] | map('lower') | list %}
  {% for row in run_query('pragma materialized_views') %}
    {% if [row.database_name, row.schema_name, row.view_name] | map('lower') | list == name %}
      {{ return(row.definition | trim) }}
    {% endif %}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}
