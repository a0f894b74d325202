// Reads settings, and changes them for one statement of one connection.
#pragma once
#include "duckdb/catalog/catalog_search_path.hpp"
#include "duckdb/main/settings.hpp"

namespace {

template <class... SETTINGS>
optional_idx IndexAmong(const Identifier &name) {
	optional_idx index;
	((name == SETTINGS::Name ? void(index = SETTINGS::SettingIndex) : void()), ...);
	return index;
}

// An override gets past `lock_configuration`, so only settings that decide a query's meaning or plan are listed.
optional_idx OverridableIndex(ClientContext &context, const Identifier &name) {
	if (name == "TimeZone" || name == "Calendar") {
		auto &settings = context.db->config.user_settings;
		lock_guard<mutex> lock(settings.lock);
		auto option = settings.extension_parameters.find(name);
		return option == settings.extension_parameters.end() ? optional_idx() : option->second.setting_index;
	}
	return IndexAmong<AsofLoopJoinThresholdSetting, DefaultCollationSetting, DefaultNullOrderSetting,
	                  DefaultOrderSetting, DelimJoinAsCteSetting, DialectCompatibilityModeSetting,
	                  DisableTimestamptzCastsSetting, DynamicOrFilterThresholdSetting, EnableOptimizerSetting,
	                  ErrorOnDivisionByZeroSetting, FileSearchPathSetting, IeeeFloatingPointOpsSetting,
	                  IntegerDivisionSetting, LambdaSyntaxSetting, LegacyDisableNullTypeSetting,
	                  MaxExpressionDepthSetting, OldImplicitCastingSetting, OrderByNonIntegerLiteralSetting,
	                  PivotFilterThresholdSetting, PivotLimitSetting, PreserveIdentifierCaseSetting,
	                  PreserveInsertionOrderSetting, RegexMatchOperatorSemanticsSetting,
	                  ScalarSubqueryErrorOnMultipleRowsSetting, TableFunctionIdentifierConversionSetting>(name);
}

// A connection's own settings.
struct Snapshot {
	vector<GenericSetting> settings;
	vector<CatalogSearchEntry> paths, set_paths;
};

// GenericSetting's own constructor needs DuckDB's table of types.
struct UnsetSetting {
	bool is_set;
	Value value;
};
static_assert(sizeof(GenericSetting) == sizeof(UnsetSetting));
static_assert(offsetof(GenericSetting, value) == offsetof(UnsetSetting, value));

// A config handle is a table of virtual functions, which only DuckDB can supply, and a reference to the connection.
struct ConfigView {
	void *functions;
	ClientContext *context;
};
static_assert(sizeof(capiv2::CV2ClientConfig) == sizeof(ConfigView));
static_assert(offsetof(capiv2::CV2ClientConfig, context) == offsetof(ConfigView, context));

} // namespace

extern "C" {

// Copies the config handle of a callback, so that it lasts as long as the connection.
void bridge_copy_config(duckdb_v2_context_handle context, ConfigView *copy) noexcept {
	memcpy(copy, static_cast<void *>(&capiv2::Convert(context)->config_handle), sizeof(ConfigView));
}

// Sets `name`, unless `value` is null. Tells whether it is a setting that may be overridden.
bool bridge_override(ClientContext *context, duckdb_v2_str name, Value *value) noexcept {
	auto index = OverridableIndex(*context, Identifier(Text(name)));
	if (index.IsValid() && value) {
		auto &settings = context->config.user_settings.settings_map.settings;
		const UnsetSetting unset {false, *value};
		settings.resize(MaxValue<idx_t>(settings.size(), index.GetIndex() + 1),
		                reinterpret_cast<const GenericSetting &>(unset));
		settings[index.GetIndex()].is_set = true;
		settings[index.GetIndex()].value = *value;
	}
	return index.IsValid();
}

Snapshot *bridge_save_settings(ClientContext *context) noexcept {
	auto &search = *context->client_data->catalog_search_path;
	return new Snapshot {context->config.user_settings.settings_map.settings, search.paths, search.set_paths};
}

void bridge_restore_settings(ClientContext *context, Snapshot *snapshot) noexcept {
	auto &search = *context->client_data->catalog_search_path;
	context->config.user_settings.settings_map.settings.swap(snapshot->settings);
	search.paths.swap(snapshot->paths);
	search.set_paths.swap(snapshot->set_paths);
	delete snapshot;
}
}
