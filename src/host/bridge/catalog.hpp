// Reads the catalog and the state of the transaction.
#pragma once
#include "duckdb/catalog/catalog_entry/scalar_function_catalog_entry.hpp"
#include "duckdb/catalog/catalog_entry/table_catalog_entry.hpp"
#include "duckdb/catalog/catalog_search_path.hpp"
#include "duckdb/transaction/duck_transaction.hpp"
#include "duckdb/transaction/duck_transaction_manager.hpp"
#include "duckdb/transaction/meta_transaction.hpp"

namespace {

// An attached database that DuckDB itself stores, or null.
shared_ptr<AttachedDatabase> FindDatabase(ClientContext &context, const Identifier &name) {
	if (name == TEMP_CATALOG) {
		return context.client_data->temporary_objects;
	}
	auto &manager = *context.db->db_manager;
	lock_guard<mutex> lock(manager.databases_lock);
	auto entry = manager.databases.find(name);
	return entry != manager.databases.end() && entry->second->catalog->IsDuckCatalog() ? entry->second : nullptr;
}

// The connection's transaction on a database. It keeps the database alive.
DuckTransaction &Join(ClientContext &context, AttachedDatabase &database) {
	// This starts the transaction if need be.
	database.catalog->GetCatalogVersion(context);
	auto &all = *context.transaction.current_transaction;
	lock_guard<mutex> lock(all.lock);
	return all.transactions.at(database).transaction.Cast<DuckTransaction>();
}

CatalogTransaction Reading(ClientContext &context, AttachedDatabase &database) {
	auto &transaction = Join(context, database);
	CatalogTransaction reading(*context.db, transaction.view.transaction_id, transaction.view.visibility_bound);
	reading.context = &context;
	reading.transaction = &transaction;
	return reading;
}

idx_t CountDatabases(ClientContext &context) {
	auto &manager = *context.db->db_manager;
	lock_guard<mutex> lock(manager.databases_lock);
	return manager.databases.size();
}

bool IsMacroOrVolatile(CatalogEntry &entry) {
	if (entry.type != CatalogType::SCALAR_FUNCTION_ENTRY) {
		return entry.type == CatalogType::MACRO_ENTRY || entry.type == CatalogType::TABLE_MACRO_ENTRY;
	}
	auto &overloads = static_cast<ScalarFunctionCatalogEntry &>(entry).functions.functions;
	return std::any_of(overloads.begin(), overloads.end(),
	                   [](auto &function) { return function->GetStability() == FunctionStability::VOLATILE; });
}

// An `Event` of `syntax/writes.rs`.
const char *EventOf(TriggerCatalogEntry &trigger) {
	const bool after = trigger.timing == TriggerTiming::AFTER;
	if (trigger.event_type == TriggerEventType::INSERT_EVENT) {
		return after ? "afterinsert" : "beforeinsert";
	}
	return after && trigger.event_type == TriggerEventType::DELETE_EVENT ? "afterdelete" : "other";
}

} // namespace

extern "C" {

// The identity of an attached database, and the version of its catalog in this transaction.
bool bridge_version(ClientContext *context, duckdb_v2_str name, idx_t *identity, idx_t *version) noexcept {
	auto database = FindDatabase(*context, Identifier(Text(name)));
	return database && Try([&] {
		       *identity = database->oid;
		       *version = Join(*context, *database).catalog_version;
	       });
}

// Whether any transaction has committed to a database since this one began there.
bool bridge_overtaken(ClientContext *context, duckdb_v2_str name) noexcept {
	bool overtaken = true;
	Try([&] {
		auto database = FindDatabase(*context, Identifier(Text(name)));
		auto &transaction = Join(*context, *database);
		auto &manager = static_cast<DuckTransactionManager &>(transaction.manager);
		// A commit that is under way holds this lock.
		lock_guard<mutex> lock(manager.transaction_lock);
		overtaken = manager.last_commit > transaction.start_time;
	});
	return overtaken;
}

// DuckDB lets a transaction write to one database only, since it cannot commit several at once.
void bridge_move_on(ClientContext *context) noexcept {
	if (context->transaction.IsAutoCommit()) {
		context->transaction.current_transaction->modified_database = nullptr;
	}
}

// Entry `i` of the search path: those that the user set, and then the default database's main schema.
bool bridge_search_path(ClientContext *context, idx_t i, duckdb_v2_str *catalog, duckdb_v2_str *schema) noexcept {
	auto &search = *context->client_data->catalog_search_path;
	if (i > search.set_paths.size()) {
		return false;
	}
	// `temp` comes first.
	auto &entry = search.paths[i + 1];
	*schema = capiv2::Convert(entry.schema);
	for (auto name : {&entry.catalog, &search.paths[1].catalog, &context->client_data->default_database,
	                  &context->db->db_manager->default_database}) {
		*catalog = capiv2::Convert(*name);
		if (!name->empty()) {
			break;
		}
	}
	return true;
}

// A table or view, which lasts as long as the transaction, or null.
CatalogEntry *bridge_find_table(ClientContext *context, duckdb_v2_str catalog, duckdb_v2_str schema,
                                duckdb_v2_str name) noexcept {
	CatalogEntry *found = nullptr;
	if (auto database = FindDatabase(*context, Identifier(Text(catalog)))) {
		Try([&] {
			auto reading = Reading(*context, *database);
			const EntryLookupInfo schema_lookup(CatalogType::SCHEMA_ENTRY, QualifiedName(Identifier(Text(schema))));
			const EntryLookupInfo table_lookup(CatalogType::TABLE_ENTRY, QualifiedName(Identifier(Text(name))));
			auto parent = database->catalog->LookupSchema(reading, schema_lookup, OnEntryNotFound::RETURN_NULL);
			found = parent ? parent->LookupEntry(reading, table_lookup).get() : nullptr;
		});
	}
	return found;
}

// Whether a function of this name, in any schema, may be a macro or volatile.
bool bridge_is_special_function(ClientContext *context, duckdb_v2_str name) noexcept {
	auto &manager = *context->db->db_manager;
	vector<shared_ptr<AttachedDatabase>> databases {manager.system, context->client_data->temporary_objects};
	{
		lock_guard<mutex> lock(manager.databases_lock);
		for (auto &entry : manager.databases) {
			databases.push_back(entry.second);
		}
	}
	return std::any_of(databases.begin(), databases.end(), [&](auto &database) {
		bool found = !database->catalog->IsDuckCatalog();
		vector<SchemaCatalogEntry *> schemas;
		return found || !Try([&] {
			database->catalog->ScanSchemas(*context, [&](SchemaCatalogEntry &schema) { schemas.push_back(&schema); });
			for (auto schema : schemas) {
				for (auto kind : {CatalogType::SCALAR_FUNCTION_ENTRY, CatalogType::TABLE_FUNCTION_ENTRY}) {
					const EntryLookupInfo lookup(kind, QualifiedName(Identifier(Text(name))));
					auto entry = schema->LookupEntry(Reading(*context, *database), lookup);
					found |= entry && IsMacroOrVolatile(*entry);
				}
			}
		}) || found;
	});
}

// Nothing for a view. For a table, its catalog, schema and name; each trigger's name, event, transition table and body;
// and if it has triggers, each column's name and whether it is stored as an integer.
Records *bridge_describe_table(ClientContext *context, CatalogEntry *entry) noexcept {
	auto records = new Records();
	const bool described = entry->type == CatalogType::TABLE_ENTRY && Try([&] {
		auto &table = entry->Cast<TableCatalogEntry>();
		auto &database = table.catalog.db;
		auto text = [](const Identifier &name) { return name.GetIdentifierName(); };
		records->push_back({text(database.name), text(table.schema.name), text(table.name)});
		table.ScanTriggers(Reading(*context, database), [&](CatalogEntry &entry) {
			auto &trigger = entry.Cast<TriggerCatalogEntry>();
			auto &rows = trigger.referencing_new_table.empty() ? trigger.referencing_old_table : trigger.referencing_new_table;
			records->push_back({text(trigger.name), EventOf(trigger), text(rows), trigger.trigger_action->ToString()});
		});
		if (records->size() > 1) {
			for (auto &column : table.GetColumns().columns) {
				auto layout = column.type.InternalType();
				const bool exact = layout <= PhysicalType::INT64 || layout == PhysicalType::INT128;
				records->push_back({text(column.name), string(exact ? "exact" : "loose")});
			}
		}
	});
	if (!described) {
		records->clear();
	}
	return records;
}

bool bridge_field(const Records *records, idx_t record, idx_t field, duckdb_v2_str *text) noexcept {
	const bool present = record < records->size() && field < (*records)[record].size();
	if (present) {
		*text = capiv2::Convert((*records)[record][field]);
	}
	return present;
}

void bridge_records_drop(Records *records) noexcept {
	delete records;
}
}
