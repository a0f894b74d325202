//! What the connections of one DuckDB instance share.

use std::sync::Arc;
use std::time::Duration;

use libduckdb_sys::v2::*;
use parking_lot::{Condvar, Mutex};

use super::api::{self, Result, get, own};
use super::background::Door;
use super::bridge::{bridge_client, bridge_install_hooks};
use super::connection::Task;
use crate::commands;
use crate::db::Memory;

pub struct Instance {
    pub memory: Memory,
    pub door: Arc<Door>,
    turn_taken: Mutex<bool>,
    turn_freed: Condvar,
}

/// The right to run a command that writes.
pub struct Turn(Arc<Instance>);

impl Instance {
    pub unsafe fn install(context: duckdb_v2_context_handle) -> Result<Arc<Self>> {
        let factory = get!(duckdb_v2_context_get_factory(context))?;
        let truth = own!(duckdb_v2_value_create_bool(factory, true))?;
        let client = bridge_client(context);
        let instance = Arc::new(Self {
            memory: Memory::default(),
            door: Arc::new(Door::new(client)),
            turn_taken: Mutex::new(false),
            turn_freed: Condvar::new(),
        });
        bridge_install_hooks(client, Arc::into_raw(instance.clone()).cast(), truth.0);
        Ok(instance)
    }

    /// Tells the commands that the extension was loaded or a database attached.
    pub fn opened(&self) {
        // A database whose views cannot be read must still open. Its commands will say why.
        let _ = self.door.run_task(Task {
            takes_turn: false,
            start: Box::new(|db| {
                Box::pin(async {
                    let outcome = commands::opened(db).await;
                    outcome.map(|()| None).map_err(|error| error.to_string())
                })
            }),
        });
    }

    pub fn take_turn(self: &Arc<Self>, patience: Duration) -> Option<Turn> {
        let mut taken = self.turn_taken.lock();
        self.turn_freed
            .wait_while_for(&mut taken, |taken| *taken, patience);
        (!std::mem::replace(&mut *taken, true)).then(|| Turn(self.clone()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *self.0.turn_taken.lock() = false;
        self.0.turn_freed.notify_one();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn openivm_instance_drop(instance: *const Instance) {
    let _ = api::catching(|| {
        drop(Arc::from_raw(instance));
        Ok(())
    });
}
