"""The one process that owns servers, instances, the journal and the control socket."""
