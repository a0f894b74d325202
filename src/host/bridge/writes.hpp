// Describes a statement's writes to Rust before it is bound, and applies the answer. `syntax/writes.rs` tells why.
#pragma once
#include "duckdb/main/relation/delete_relation.hpp"
#include "duckdb/main/relation/insert_relation.hpp"
#include "duckdb/main/relation/update_relation.hpp"
#include "duckdb/parser/query_node/list.hpp"
#include "duckdb/parser/statement/list.hpp"
#include "duckdb/parser/tableref/basetableref.hpp"
#include "duckdb/planner/binder.hpp"
#include "duckdb/planner/expression/bound_columnref_expression.hpp"
#include "duckdb/planner/operator/list.hpp"

namespace {

// As in `syntax/writes.rs`.
constexpr auto MAIN_CTE = "__openivm_frame_main";
constexpr auto INPUT_CTE_PREFIX = "__openivm_frame_input_";
constexpr auto LOG_SCHEMA = "_openivm";

// A statement that is about to be bound.
struct Unbound {
	Binder &binder;
	// Null unless it can have CTEs.
	unique_ptr<QueryNode> *root;
};

template <class STATEMENT>
unique_ptr<QueryNode> *RootOf(SQLStatement &statement) {
	// The binder takes any kind of node from any of these statements, which lets `bridge_splice` put a SELECT there.
	return reinterpret_cast<unique_ptr<QueryNode> *>(&statement.Cast<STATEMENT>().node);
}

unique_ptr<QueryNode> *Root(SQLStatement &statement) {
	switch (statement.type) {
	case StatementType::SELECT_STATEMENT:
		return RootOf<SelectStatement>(statement);
	case StatementType::INSERT_STATEMENT:
		return RootOf<InsertStatement>(statement);
	case StatementType::UPDATE_STATEMENT:
		return RootOf<UpdateStatement>(statement);
	case StatementType::DELETE_STATEMENT:
		return RootOf<DeleteStatement>(statement);
	case StatementType::MERGE_INTO_STATEMENT:
		return RootOf<MergeIntoStatement>(statement);
	default:
		return nullptr;
	}
}

// One of a statement's CTEs, or its main part.
struct Part {
	// A `Verb` of `syntax/writes.rs`.
	string verb;
	vector<Identifier> target;
};

Part Describe(QueryNode &node) {
	auto writing = [](const char *verb, TableRef &target) {
		const bool table = target.type == TableReferenceType::BASE_TABLE;
		return table ? Part {verb, target.Cast<BaseTableRef>().qualified_name.path} : Part {"read"};
	};
	switch (node.type) {
	case QueryNodeType::INSERT_QUERY_NODE: {
		auto &insert = node.Cast<InsertQueryNode>();
		const bool updates = insert.on_conflict_info && insert.on_conflict_info->action_type != OnConflictAction::NOTHING;
		return {updates ? "upsert" : "write", insert.qualified_name.path};
	}
	case QueryNodeType::UPDATE_QUERY_NODE: {
		auto &update = node.Cast<UpdateQueryNode>();
		return writing(update.from_table ? "updatefrom" : "update", *update.table);
	}
	case QueryNodeType::DELETE_QUERY_NODE:
		return writing("write", *node.Cast<DeleteQueryNode>().table);
	case QueryNodeType::MERGE_QUERY_NODE:
		return writing("merge", *node.Cast<MergeQueryNode>().target);
	default:
		return {"read"};
	}
}

Part Describe(SQLStatement &statement) {
	if (auto root = Root(statement)) {
		return Describe(**root);
	}
	if (statement.type == StatementType::COPY_STATEMENT && statement.Cast<CopyStatement>().info->is_from) {
		return {"write", statement.Cast<CopyStatement>().info->qualified_name.path};
	}
	if (statement.type == StatementType::RELATION_STATEMENT) {
		auto &relation = *statement.Cast<RelationStatement>().relation;
		auto writing = [](const char *verb, auto &write) {
			return Part {verb, {write.catalog_name, write.schema_name, write.table_name}};
		};
		if (relation.type == RelationType::INSERT_RELATION) {
			return writing("write", static_cast<InsertRelation &>(relation));
		} else if (relation.type == RelationType::UPDATE_RELATION) {
			return writing("update", static_cast<UpdateRelation &>(relation));
		} else if (relation.type == RelationType::DELETE_RELATION) {
			return writing("write", static_cast<DeleteRelation &>(relation));
		}
	}
	return {"read"};
}

// Variables that are set only while a write is bound, for its triggers to read.
// The extension is loaded, and so sees to it that every write of the statement fires its triggers.
const Identifier SUPERVISED("openivm_supervised");
// No row is matched twice.
const Identifier SINGLE_MATCH("openivm_single_match");

void ClearSignals(ClientContext &context) {
	auto &variables = context.config.user_variables;
	if (!variables.empty()) {
		variables.erase(SUPERVISED);
		variables.erase(SINGLE_MATCH);
	}
}

// Hands Rust a statement's CTEs and then its main part, unless it is one that DuckDB's triggers get right.
void OfferWrites(Binder &binder, SQLStatement &outer, bool ours, const Value &truth) {
	auto &statement = outer.type == StatementType::EXPLAIN_STATEMENT ? *outer.Cast<ExplainStatement>().stmt : outer;
	Unbound unbound {binder, Root(statement)};
	vector<std::pair<string, Part>> parts;
	if (unbound.root) {
		for (auto &cte : (*unbound.root)->cte_map.map) {
			parts.emplace_back(cte.first.GetIdentifierName(), Describe(*cte.second->query_node));
		}
	}
	parts.emplace_back(MAIN_CTE, Describe(statement));
	auto count = [&](const char *verb) -> idx_t {
		return std::count_if(parts.begin(), parts.end(), [&](auto &part) { return part.second.verb == verb; });
	};
	// This also clears what a failed binding or a user has left.
	ClearSignals(binder.context);
	auto &variables = binder.context.config.user_variables;
	if (count("read") < parts.size()) {
		variables.try_emplace(SUPERVISED, truth);
	}
	if (count("update") && !count("updatefrom")) {
		variables.try_emplace(SINGLE_MATCH, truth);
	}
	const bool plain = parts.size() == 1 && count("write") + count("update") == 1;
	if (count("read") == parts.size() || (plain && CountDatabases(binder.context) == 1)) {
		return;
	}
	Records records;
	for (auto &[name, part] : parts) {
		auto &record = records.emplace_back(std::initializer_list<string> {name, part.verb});
		for (auto &name_part : part.target) {
			record.push_back(name_part.GetIdentifierName());
		}
	}
	openivm_before_binding(&binder.context, &unbound, &records, ours);
}

template <class OPERATOR>
OPERATOR *FindOperator(LogicalOperator &plan) {
	OPERATOR *found = nullptr;
	Walk(plan, [&](LogicalOperator &op) { found = !found && op.type == OPERATOR::TYPE ? &op.Cast<OPERATOR>() : found; });
	return found;
}

TableCatalogEntry *WrittenTable(LogicalOperator &op) {
	switch (op.type) {
	case LogicalOperatorType::LOGICAL_INSERT:
		return &op.Cast<LogicalInsert>().table;
	case LogicalOperatorType::LOGICAL_UPDATE:
		return &op.Cast<LogicalUpdate>().table;
	case LogicalOperatorType::LOGICAL_DELETE:
		return &op.Cast<LogicalDelete>().table;
	case LogicalOperatorType::LOGICAL_MERGE_INTO:
		return &op.Cast<LogicalMergeInto>().table;
	default:
		return nullptr;
	}
}

// Makes the rows that flow into a MERGE or UPDATE the definition of `input`, so that the CTE after it can read
// their last column, which is the rowid.
void Tap(Binder &binder, LogicalOperator &plan, LogicalMaterializedCTE &input) {
	LogicalOperator *write = nullptr;
	for (auto cte = input.children[1].get(); !write && cte->type == input.type; cte = cte->children[1].get()) {
		write = FindOperator<LogicalMergeInto>(*cte->children[0]);
		write = write ? write : FindOperator<LogicalUpdate>(*cte->children[0]);
	}
	idx_t writers = 0;
	Walk(plan, [&](LogicalOperator &op) { writers += write && WrittenTable(op) == WrittenTable(*write); });
	if (writers != 1 || !binder.global_binder_state->trigger_expanded_tables.count(*WrittenTable(*write))) {
		throw std::runtime_error("openivm cannot tell which rows this statement changes");
	}
	auto &rowids = input.children[1]->children[0]->Cast<LogicalProjection>();
	auto &reader = rowids.children[0]->Cast<LogicalCTERef>();
	auto &rows = write->children[0]->Cast<LogicalProjection>();
	reader.chunk_types.clear();
	for (auto &expression : rows.expressions) {
		reader.chunk_types.push_back(expression->GetReturnType());
	}
	reader.bound_columns.resize(reader.chunk_types.size(), Identifier("input"));
	auto &rowid = rowids.expressions[0]->Cast<BoundColumnRefExpression>();
	rowid.binding.column_index = ProjectionIndex(reader.chunk_types.size() - 1);
	// The write's expressions go on finding their columns under the same table index.
	auto second_reader = reader.Copy(binder.context);
	auto spare_index = input.children[0]->Cast<LogicalProjection>().table_index;
	second_reader->Cast<LogicalCTERef>().table_index = std::exchange(rows.table_index, spare_index);
	input.children[0] = std::exchange(write->children[0], std::move(second_reader));
}

// Completes the work of `bridge_splice`, which leaves the statement's return type as a mark in the binder.
void FinishWrites(Binder &binder, LogicalOperator &plan) {
	auto &global = *binder.global_binder_state;
	auto &mark = global.trigger_creation_name.GetIdentifierName();
	if (mark.empty()) {
		return;
	}
	const bool explained = plan.type == LogicalOperatorType::LOGICAL_EXPLAIN;
	if (!explained) {
		global.prop.return_type = mark == "count" ? StatementReturnType::CHANGED_ROWS : StatementReturnType::QUERY_RESULT;
	}
	auto op = explained ? plan.children[0].get() : &plan;
	for (idx_t left = global.trigger_expanded_tables.size(); left && op->type == LogicalMaterializedCTE::TYPE;
	     op = op->children[1].get()) {
		auto &cte = op->Cast<LogicalMaterializedCTE>();
		if (cte.ctename.GetIdentifierName().rfind(INPUT_CTE_PREFIX, 0) == 0) {
			Tap(binder, plan, cte);
			left--;
		}
	}
}

// Triggers make DuckDB call a write's result "count_star()". Ours must not.
void RestoreCountName(Binder &binder, BoundStatement &bound) {
	if (binder.global_binder_state->prop.return_type != StatementReturnType::CHANGED_ROWS ||
	    bound.plan->type != LogicalMaterializedCTE::TYPE || bound.names.size() != 1 || !(bound.names[0] == "count_star()")) {
		return;
	}
	Walk(*bound.plan, [&](LogicalOperator &op) {
		if (auto table = WrittenTable(op); table && table->schema.name == LOG_SCHEMA) {
			bound.names[0] = Identifier("Count");
		}
	});
}

bool ReturnsCount(QueryNode &node) {
	switch (node.type) {
	case QueryNodeType::INSERT_QUERY_NODE:
		return node.Cast<InsertQueryNode>().returning_list.empty();
	case QueryNodeType::UPDATE_QUERY_NODE:
		return node.Cast<UpdateQueryNode>().returning_list.empty();
	case QueryNodeType::DELETE_QUERY_NODE:
		return node.Cast<DeleteQueryNode>().returning_list.empty();
	case QueryNodeType::MERGE_QUERY_NODE:
		return node.Cast<MergeQueryNode>().returning_list.empty();
	default:
		return false;
	}
}

} // namespace

extern "C" {

// Moves the statement's CTEs into their namesakes in `frame`, a SELECT, and the rest into its MAIN_CTE. Then `frame`
// takes the statement's place.
void bridge_splice(Unbound *unbound, SQLStatement *frame) noexcept {
	auto &root = *unbound->root;
	auto &outer = frame->Cast<SelectStatement>().node;
	unbound->binder.global_binder_state->trigger_creation_name = Identifier(ReturnsCount(*root) ? "count" : "rows");
	for (auto &cte : root->cte_map.map) {
		outer->cte_map.map.find(cte.first)->second.swap(cte.second);
	}
	root->cte_map.map.clear();
	outer->cte_map.map.find(Identifier(MAIN_CTE))->second->query_node = std::move(root);
	root = std::move(outer);
}

// Has the statement fire none of a table's triggers.
void bridge_silence(Unbound *unbound, TableCatalogEntry *table) noexcept {
	unbound->binder.global_binder_state->trigger_expanded_tables.insert(*table);
}

// Has the statement look for `schema` in `catalog`. DuckDB binds a trigger's body on the writer's search path.
void bridge_extend_path(Unbound *unbound, duckdb_v2_str catalog, duckdb_v2_str schema) noexcept {
	auto &context = unbound->binder.context;
	auto &usual = *context.client_data->catalog_search_path;
	auto extended = make_shared_ptr<CatalogSearchPath>(context);
	extended->paths = usual.paths;
	extended->set_paths = usual.set_paths;
	// Under its own name the entry would change what `catalog.table` means, so the transaction learns another.
	const Identifier alias("__openivm_" + Text(catalog));
	extended->paths.emplace_back(alias, Identifier(Text(schema)));
	if (auto database = FindDatabase(context, Identifier(Text(catalog)))) {
		auto &transaction = *context.transaction.current_transaction;
		lock_guard<mutex> lock(transaction.referenced_database_lock);
		// Looking up the table has made the transaction hold the database.
		transaction.used_databases.insert_or_assign(alias, std::ref(*database));
	}
	unbound->binder.entry_retriever.search_path = std::move(extended);
}
}
