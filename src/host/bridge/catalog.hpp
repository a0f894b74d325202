// Reads the catalog and the state of the transaction.
#pragma once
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
}
