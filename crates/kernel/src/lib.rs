//! What Linux shows a process: sysfs and the uverbs device.
