//! What Python's users need: wheels that bundle libibverbs, and softib's own pytest plugin.

mod bundled_verbs;
mod plugin;
