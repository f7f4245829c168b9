//! An adapter: verbs objects and the RC, UC and UD transports.
