// Our statements, as an extension of DuckDB's grammar.
#pragma once
#include "duckdb/parser/grammar_extension.hpp"
#include "duckdb/parser/peg/compiled_grammar.hpp"
#include "duckdb/parser/peg/transformer/peg_transformer.hpp"

namespace {

// Offers the text of each top-level statement to Rust, and transforms it as DuckDB does if Rust declines.
struct Offer final : TransformProcess {
	Offer(PEGTransformer &transformer, ParseResult &match, RustInstance *instance)
	    : transformer(transformer), match(match), instance(instance) {
	}

	TransformStep Resume(arena_ptr<TransformResultValue> transformed) override {
		if (transformed) {
			return TransformStep({}, std::move(transformed));
		}
		auto source = transformer.token_iterator.Source();
		auto at = match.GetLocation();
		if (source && transformer.options.context) {
			auto sql = std::string_view(*source).substr(at.offset, at.length);
			if (auto claimed = openivm_claim(instance, transformer.options.context.get(), capiv2::Convert(sql))) {
				return TransformStep({}, transformer.MakeResult<unique_ptr<SQLStatement>>(unique_ptr<SQLStatement>(claimed)));
			}
		}
		auto &choice = match.Cast<ListParseResult>().Child<ChoiceParseResult>(0);
		return TransformStep(TransformInput(choice.GetResult()), nullptr);
	}

	PEGTransformer &transformer;
	ParseResult &match;
	RustInstance *instance;
};

struct Grammar final : GrammarExtension {
	Grammar(RustInstance *instance, string rule)
	    : GrammarExtension("openivm", "Materialized view statements"), instance(instance), rule(std::move(rule)) {
	}

	vector<GrammarChange> GetChanges() const override {
		auto offer = [instance = instance](PEGTransformer &transformer, ParseResult &match) {
			return transformer.MakeProcess<Offer>(transformer, match, instance);
		};
		return {Change(GrammarChangeType::ADD_RULE, "OpenivmStatement", rule),
		        Change(GrammarChangeType::ADD_RULE, "OpenivmOffer", "OpenivmStatement / Statement", offer),
		        Change(GrammarChangeType::REPLACE_RULE, "TopLevelStatement", "OpenivmOffer? (';'+ / EndOfInput)")};
	}

	static GrammarChange Change(GrammarChangeType type, const string &name, const string &body,
	                            grammar_transform_process_function_t transform = nullptr) {
		return GrammarChange(type, name, name + " <- " + body, std::move(transform), nullptr, nullptr, false, false);
	}

	RustInstance *instance;
	string rule;
};

} // namespace

extern "C" void bridge_register_grammar(ClientContext *context, RustInstance *instance, duckdb_v2_str rule) noexcept {
	shared_ptr<GrammarExtension> grammar = make_shared_ptr<Grammar>(instance, Text(rule));
	// It is there already if an earlier LOAD failed.
	Try([&] { context->db->config.callback_manager->Register(grammar); });
}

// Makes this connection's grammar that of every connection which has not chosen one.
extern "C" void bridge_share_grammar(ClientContext *context) noexcept {
	auto &cache = *context->db->parser_cache;
	lock_guard<mutex> lock(cache.mutex);
	cache.matcher = context->config.cached_grammar;
}

// Lends a connection handle that is good for parsing and tokenizing, or null if the connection is being destroyed.
extern "C" ConnectionView *bridge_parser_new(ClientContext *context) noexcept {
	ConnectionView *view = nullptr;
	Try([&] { view = new ConnectionView {context->shared_from_this()}; });
	return view;
}

extern "C" void bridge_parser_drop(ConnectionView *view) noexcept {
	delete view;
}
