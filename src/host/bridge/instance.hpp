// Hooks into a DuckDB instance, and ways to reach it.
#pragma once
#include "duckdb/planner/binder.hpp"
#include "duckdb/planner/extension_callback.hpp"

namespace {

void BeforeBinding(PlannerExtensionInput &input, SQLStatement &statement) {
	auto &instance = static_cast<InstanceInfo &>(*input.info);
	if (statement.type == StatementType::ATTACH_STATEMENT) {
		State::Of(input.context, instance.rust).revisit = true;
	}
	auto state = State::Find(input.context);
	OfferWrites(input.binder, statement, state && state->hidden, instance.truth);
}

void AfterBinding(PlannerExtensionInput &input, BoundStatement &bound) {
	ClearSignals(input.context);
	FinishWrites(input.binder, *bound.plan);
	RestoreCountName(input.binder, bound);
	auto state = State::Find(input.context);
	if (!state || !state->hidden) {
		return;
	}
	if (state->preparing) {
		// The statement within may one day be a query's last.
		if (bound.plan->type != LogicalOperatorType::LOGICAL_PREPARE) {
			return;
		}
		state->preparing->Generalize(bound.plan->Cast<LogicalPrepare>());
	}
	// Only the last statement of a query may claim to return rows.
	input.binder.global_binder_state->prop.return_type = StatementReturnType::NOTHING;
}

// Set while a thread opens, uses and closes a connection of the extension's own.
thread_local bool in_background = false;

struct Closing final : ExtensionCallback {
	explicit Closing(RustInstance *instance) : instance(instance) {
	}

	void OnConnectionOpened(ClientContext &context) override {
		if (in_background) {
			background.insert(&context);
		}
	}

	// DuckDB holds the lock on its connections here. The state acts later, when the connection is destroyed.
	void OnConnectionClosed(ClientContext &context) override {
		if (!background.erase(&context) && !in_background && context.connection_type == ConnectionType::USER) {
			auto open = context.db->connection_manager->connections.size();
			State::Of(context, instance).was_last = open <= background.size() + 1;
		}
	}

	RustInstance *instance;
	std::set<ClientContext *> background;
};

} // namespace

extern "C" {

// The instance owns `rust` from here on.
void bridge_install_hooks(ClientContext *context, RustInstance *rust, Value *truth) noexcept {
	PlannerExtension planner;
	planner.pre_bind_function = BeforeBinding;
	planner.post_bind_function = AfterBinding;
	planner.planner_info = make_shared_ptr<InstanceInfo>(rust, *truth);
	auto &callbacks = *context->db->config.callback_manager;
	callbacks.Register(std::move(planner));
	callbacks.Register(shared_ptr<ExtensionCallback>(make_shared_ptr<Closing>(rust)));
}

weak_ptr<DatabaseInstance> *bridge_weak_new(ClientContext *context) noexcept {
	return new weak_ptr<DatabaseInstance>(context->db);
}

void bridge_weak_drop(weak_ptr<DatabaseInstance> *weak) noexcept {
	delete weak;
}

// An instance handle that is good for connecting, or null if the instance has closed.
InstanceView *bridge_enter_background(weak_ptr<DatabaseInstance> *weak) noexcept {
	auto instance = weak->lock();
	in_background = instance != nullptr;
	return instance ? new InstanceView {make_shared_ptr<DatabaseView>(DatabaseView {std::move(instance)})} : nullptr;
}

void bridge_leave_background(InstanceView *view) noexcept {
	delete view;
	in_background = false;
}
}
