"""Implements `mcptop check`, which lists a config's servers and their problems."""

import json
import os
import shlex
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mcptop import home
from mcptop.cli.errors import FAILED
from mcptop.cli.setup.installation import shell_line, shorten
from mcptop.config import discovery
from mcptop.config.loader import load
from mcptop.config.model import Config, ServerSpec
from mcptop.config.resolve import hidden_values
from mcptop.config.setting import as_toml
from mcptop.config.windows_paths import backslash_warning, with_variable_hint
from mcptop.lifecycle.definition import Definition
from mcptop.process.spawning.launch import Launch, LaunchError
from mcptop.redaction import Mask, plain_text, redact_argv
from mcptop.units import count, format_bytes, format_duration

if TYPE_CHECKING:
    from mcptop.probe.probe import Probe

NOTHING = "-"


def check(args: Namespace) -> int:
    """Prints the servers, and returns 1 if an enabled server has a problem or fails its probe.

    A *problem* keeps a server from starting anywhere. A *warning* depends on this shell's PATH or
    folder, and does not change the exit code. A *probe* starts the server once and lists its
    tools, and its result comes with secrets already masked.
    """
    path = args.config or home.default_config()
    is_absent = not args.config and not os.path.lexists(path)
    config = Config() if is_absent else load(path)
    probes: dict[str, Probe] = {}
    if args.probe:
        from mcptop.probe.probe import probe_all

        probes = probe_all(config)
    if args.json:
        print(json.dumps(_as_json(config, probes, args.probe), indent=2))
    elif is_absent:
        _explain_absence(path, args.probe)
    else:
        _show(path, config, probes)
    has_problem = any(spec.problem and spec.policy.enabled for spec in config.servers)
    return FAILED if has_problem or not all(probe.ready for probe in probes.values()) else 0


def launch_warning(spec: ServerSpec) -> str | None:
    """Returns why the server could not be launched from this shell, or None if it could.

    This is only a warning, because the supervisor's PATH may differ.
    """
    if spec.problem or not spec.policy.enabled:
        return None
    if warning := backslash_warning(spec.definition):
        return warning
    fault = _launch_fault(spec.definition)
    return fault and with_variable_hint(fault)


def _launch_fault(definition: Definition) -> str | None:
    if sys.platform == "win32":
        from mcptop.config.windows_commands import fault_of

        return fault_of(definition)
    try:
        Launch.inheriting(definition.argv, definition.env, definition.cwd).check()
    except LaunchError as error:
        return str(error)
    return None


def _settings_warnings(config: Config) -> list[str]:
    """Returns the warnings that concern no server."""
    on_alert, warnings = config.settings.on_alert, []
    if on_alert and not shutil.which(on_alert[0]):
        warnings.append(f'on_alert: command "{on_alert[0]}" not found. Give its full path.')
    if "defaults" in config.policies and all(spec.name != "defaults" for spec in config.servers):
        warnings.append(
            '[policy.defaults] applies only to a server named "defaults". For all servers, '
            "put its keys under [defaults]."
        )
    return warnings


def _as_json(config: Config, probes: "dict[str, Probe]", probed: bool) -> dict[str, Any]:
    servers = []
    for spec in config.servers:
        command, *args = _shown_argv(spec)
        server = {
            "name": spec.name,
            "command": command,
            "args": args,
            "env": list(spec.definition.env),
            "enabled": spec.policy.enabled,
            "cwd": _masked(spec, spec.definition.cwd),
            "problem": _masked(spec, spec.problem),
            "warning": _masked(spec, launch_warning(spec)),
        }
        if probed:
            server["probe"] = msgspec.to_builtins(probes.get(spec.name))
        servers.append(server)
    skipped = msgspec.to_builtins(config.skipped)
    warnings = _settings_warnings(config)
    return {"version": 1, "servers": servers, "skipped": skipped, "warnings": warnings}


def _explain_absence(path: str, probe: bool) -> None:
    """Says that there is no config, and names the clients' files that can be checked instead."""
    print(f"There is no config at {shorten(path)}, and mcptop needs none.")
    if probe:
        print("So nothing was probed.")
    plugins = (spec.origin for _, servers in discovery.read_only_servers() for spec in servers)
    if files := discovery.distinct([*discovery.own_files(), *plugins]):
        print("It reads your clients' files as they are:")
        option = " --probe" if probe else ""
        for file in files:
            print(f"  mcptop check --config {shell_line(file)}{option}")


def _show(path: str, config: Config, probes: "dict[str, Probe]") -> None:
    skipped = f", {len(config.skipped)} skipped" if config.skipped else ""
    print(f"{shorten(path)} ({config.client}): {count(len(config.servers), 'server')}{skipped}")
    if config.servers:
        print()
        _print_table(_probe_table(config, probes) if probes else _server_table(config))
    notes = list(_policy_lines(config))
    notes += [note for spec in config.servers if (note := _note(spec, probes.get(spec.name)))]
    notes += [f"- {entry.name}: skipped: {entry.reason}" for entry in config.skipped]
    notes += [f"! {warning}" for warning in _settings_warnings(config)]
    if notes:
        print("", *map(plain_text, notes), sep="\n")


def _policy_lines(config: Config) -> Iterator[str]:
    """Yields a line with the policy keys of `[defaults]`, and one for each server that has any."""
    for name, keys in (("[defaults]", config.keys.defaults), *config.keys.policies.items()):
        if keys:
            pairs = ", ".join(f"{key} = {as_toml(value)}" for key, value in keys.items())
            yield f"policy of {name}: {pairs}"


def _note(spec: ServerSpec, probe: "Probe | None") -> str | None:
    """Returns the line below the table for a server: its probed tools or its problem, if any."""
    if probe and probe.ready:
        return f"{spec.name}: {', '.join(probe.tools or ()) or 'no tools'}"
    trouble = probe.reason if probe else _masked(spec, spec.problem or launch_warning(spec))
    return f'! {spec.origin}: server "{spec.name}": {trouble}' if trouble else None


def _server_table(config: Config) -> Table:
    table = Table("SERVER", "STATE", "COMMAND", "ENV", box=None, pad_edge=False)
    for spec in config.servers:
        if not spec.policy.enabled:
            state = Text("disabled", "dim")
        elif spec.problem:
            state = Text("problem", "bold red")
        else:
            state = Text("warning", "yellow") if launch_warning(spec) else Text("ok", "green")
        argv = _shown_argv(spec) if spec.definition.command else [NOTHING]
        command = shell_line(*argv) if sys.platform == "win32" else shlex.join(argv)
        cells = (command, " ".join(spec.definition.env) or NOTHING)
        table.add_row(Text(spec.name), state, *(Text(plain_text(cell)) for cell in cells))
    return table


def _probe_table(config: Config, probes: "dict[str, Probe]") -> Table:
    table = Table("SERVER", "STATE", box=None, pad_edge=False)
    figures = ("START", "PROTOCOL", "TOOLS", "PROCS", "MEM")
    for title in figures:
        table.add_column(title, justify="right")
    for spec in config.servers:
        probe = probes.get(spec.name)
        if probe is None or not probe.ready:
            state = Text("failed", "bold red") if probe else Text("disabled", "dim")
            table.add_row(Text(spec.name), state, *[NOTHING] * len(figures))
            continue
        table.add_row(
            Text(spec.name),
            Text("ready", "green"),
            format_duration(probe.start_time or 0),
            Text(probe.protocol or NOTHING),
            str(len(probe.tools or ())),
            str(probe.processes or NOTHING),
            format_bytes(probe.footprint) if probe.footprint else NOTHING,
        )
    return table


def _print_table(table: Table) -> None:
    """Prints a table with long cells folded on a terminal, and on one line in a pipe."""
    for column in table.columns:
        column.overflow = "fold"
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    if console.legacy_windows:
        # Such a console would print the captured colours' codes as text.
        console = Console(width=console.width, color_system=None)
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def _mask_of(spec: ServerSpec) -> Mask:
    return Mask((*spec.secrets, *hidden_values(spec.definition.argv, spec.definition.env)))


def _shown_argv(spec: ServerSpec) -> list[str]:
    return redact_argv(spec.definition.argv, _mask_of(spec))


def _masked(spec: ServerSpec, text: str | None) -> str | None:
    return _mask_of(spec)(text) if text else text
