"""The checks that `make gates` removes. Whoever moves one updates its row."""

from typing import NamedTuple


class Gate(NamedTuple):
    """A check, the edit to one file that disables it, and the test that must notice."""

    name: str
    file: str
    old: str
    new: str
    test: str

    def removed_from(self, source):
        """`source` without the gate. Raises unless the edit fits exactly one place, and leaves valid Python."""
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"the patch for {self.name} fits {count} places in {self.file}, not one")
        patched = source.replace(self.old, self.new)
        compile(patched, self.file, "exec")
        return patched


GATES = [
    Gate(
        "the hash check at approval",
        "approvals/sayso_approvals/lifecycle.py",
        "if revision.target.hash != target.hash:",
        "if False:",
        "extensions/test_guarantees.py::test_guarantee_2_an_approval_names_one_session_extension_revision_and_hash",
    ),
    Gate(
        "the hash check of stored source",
        "host/sayso/ledger/journal.py",
        "digest(source := stored.text.encode()) == target.hash",
        "(source := stored.text.encode())",
        "extensions/test_guarantees.py::test_guarantee_3_stored_source_that_changed_is_neither_reviewed_nor_approved",
    ),
    Gate(
        "the hash check at start",
        "host/sayso/workers/pool.py",
        "if (found := digest(plan.source)) != plan.target.hash:",
        "if False:",
        "workers/test_start.py::test_guarantee_3_one_changed_byte_starts_nothing",
    ),
    Gate(
        "the session check at approval",
        "approvals/sayso_approvals/lifecycle.py",
        "self._require_session(target.session)",
        "pass",
        "extensions/test_guarantees.py::test_guarantee_2_an_approval_names_one_session_extension_revision_and_hash",
    ),
    Gate(
        "the session check of every receipt",
        "approvals/sayso_approvals/lifecycle.py",
        "self._require_session(receipt.session)",
        "pass",
        "approvals/test_lifecycle.py::test_guarantee_2_no_receipt_of_another_session_is_taken",
    ),
    Gate(
        "the signature of an approval",
        "approvals/sayso_approvals/lifecycle.py",
        "not self.key.signed(approval_statement(receipt), receipt.signature)",
        "False",
        "approvals/test_lifecycle.py::test_guarantee_2_an_approval_needs_the_persons_signature",
    ),
    Gate(
        "the signature of a seal",
        "host/sayso/ledger/verify.py",
        "not state.key.signed(state.seal_statement(at.seq, at.chain), event.signature)",
        "False",
        "ledger/test_tampering.py::test_guarantee_9_a_rebuilt_chain_fails_at_the_next_seal",
    ),
    Gate(
        "the check of the signing key",
        "host/sayso/ledger/verify.py",
        "if self._trusted is not None and PublicKey(event.key).fingerprint not in self._trusted:",
        "if False:",
        "ledger/test_tampering.py::test_guarantee_9_a_ledger_signed_anew_by_another_key_is_refused",
    ),
    Gate(
        "the signature of an order from another terminal",
        "host/sayso/ledger/inbox.py",
        "self._key.signed(_statement(self._session, self._ticket, name, body), signature)",
        "True",
        "test_remote.py::test_forged_and_stale_orders_are_refused",
    ),
    Gate(
        "the signature of an export",
        "host/sayso/ledger/export.py",
        "if not signed or ",
        "if ",
        "ledger/test_audit.py::test_guarantee_9_a_changed_export_is_refused[cut and closed anew]",
    ),
    Gate(
        "the closing of the host's descriptors",
        "host/sayso/workers/process.py",
        "pass_fds=[socket_end.fileno()],",
        "close_fds=bool(socket_end.set_inheritable(True)),",
        "sandbox/test_host_boundary.py::test_the_host_enforces_its_rows[1]",
    ),
    Gate(
        "the manifest check",
        "host/sayso/workers/pool.py",
        "raise mismatch",
        "pass",
        "extensions/test_guarantees.py::test_guarantee_3_a_worker_that_registers_more_than_was_reviewed_does_not_start",
    ),
    Gate(
        "the deadline of a call",
        "host/sayso/workers/worker.py",
        "connection.end(failures.timeout(handler.name))",
        "None",
        "workers/test_faults.py::test_guarantee_5_the_deadline_kills[half a frame]",
    ),
    Gate(
        "the deadline of a start",
        "host/sayso/workers/pool.py",
        "connection.end(_too_slow(plan))",
        "None",
        "workers/test_start.py::test_guarantee_5_a_start_has_a_deadline",
    ),
    Gate(
        "the sync of an event",
        "host/sayso/ledger/storage.py",
        "_sync(self._ledger)",
        "pass",
        "ledger/test_storage.py::test_guarantee_8_whatever_is_shown_or_run_is_synced_first",
    ),
    Gate(
        "the sync before a seal is copied on resume",
        "host/sayso/ledger/store.py",
        "os.fsync(ledger)",
        "pass",
        "ledger/test_storage.py::test_the_anchor_never_leads_and_catches_up_on_resume",
    ),
    Gate(
        "the sync of a new ledger",
        "host/sayso/disk/files.py",
        "os.fsync(descriptor)",
        "pass",
        "ledger/test_storage.py::test_a_session_appears_whole_and_private_with_its_folder_synced",
    ),
    Gate(
        "the permit that a launch needs",
        "approvals/sayso_approvals/lifecycle.py",
        "if issuer is not _ISSUED_HERE:",
        "if False:",
        "approvals/test_lifecycle.py::test_guarantee_2_only_the_lifecycle_issues_a_permit_and_only_for_what_is_approved",
    ),
    Gate(
        "the lapse of approvals with their key",
        "approvals/sayso_approvals/lifecycle.py",
        " or revision.approval.seq < self.key_since:",
        ":",
        "ledger/test_keys.py::test_guarantee_2_a_session_goes_on_under_a_new_key_without_its_approvals[deleted]",
    ),
    Gate(
        "the signature over an approval's powers",
        "approvals/sayso_approvals/approval.py",
        "() if powers is None else",
        "() if True else",
        "ledger/test_upgrade.py::test_guarantee_2_an_approval_signs_its_powers_and_its_other_signers[api.example.com-api.example.org]",
    ),
    Gate(
        "the chain of receipts in a seal",
        "host/sayso/ledger/state.py",
        "(self.format > 1)",
        "0",
        "ledger/test_upgrade.py::test_guarantee_9_the_formats_do_not_mix[a seal without the chain of receipts]",
    ),
    Gate(
        "the comparison with the review that was shown",
        "host/sayso/extensions/approval.py",
        "if shown.grants.changes(now.grants) or shown.lock != now.lock:",
        "if False:",
        "extensions/test_shown.py::test_guarantee_2_every_approval_is_held_to_every_review[here-here]",
    ),
    Gate(
        "the note of a review for other processes",
        "host/sayso/extensions/shown.py",
        "self.own.get(target) or self._read(_name(target))",
        "self.own.get(target)",
        "extensions/test_shown.py::test_guarantee_2_every_approval_is_held_to_every_review[elsewhere-here]",
    ),
    Gate(
        "the refusal of an unseen link",
        "host/sayso/extensions/approval.py",
        "if escapes and not links_seen:",
        "if False:",
        "extensions/test_shown.py::test_guarantee_2_with_no_review_a_link_out_of_the_workspace_is_refused_with_the_review",
    ),
    Gate(
        "the grants of a pin",
        "host/sayso/extensions/approval.py",
        "if seen and seen.changes(subject.grants):",
        "if False:",
        "extensions/test_shown.py::test_guarantee_2_an_approval_given_ahead_of_time_is_held_to_the_paths_that_were_seen[pin]",
    ),
    Gate(
        "the refusal of a stale screen",
        "host/sayso/extensions/approval.py",
        "if revision.refused_at > shown.refused_at and not revision.approval:",
        "if False:",
        "extensions/test_shown.py::test_guarantee_2_a_stale_screen_does_not_overturn_a_refusal_from_elsewhere[reject]",
    ),
    Gate(
        "the comparison of grants at a launch",
        "host/sayso/extensions/runtime/launch.py",
        "raise SaysoError(Code.GRANT_MOVED,",
        "SaysoError(Code.GRANT_MOVED,",
        "extensions/test_shown.py::test_guarantee_4_an_approval_binds_endpoints_and_the_place_of_each_program",
    ),
    Gate(
        "the place of a program",
        "host/sayso/extensions/powers/run.py",
        'not in ("", str(program)):',
        "is None:",
        "extensions/test_shown.py::test_guarantee_4_an_approval_binds_endpoints_and_the_place_of_each_program",
    ),
    Gate(
        "the check that a power is declared",
        "host/sayso/extensions/runtime/broker.py",
        "if power.key:",
        "if False:",
        "extensions/test_one_module.py::test_one_module_gives_a_key_review_words_policy_a_line_for_the_model_and_a_handler",
    ),
    Gate(
        "the refusals that a fork inherits",
        "host/sayso/ledger/state.py",
        "self.lifecycle.refused.update(event.hashes)",
        "pass",
        "extensions/test_shown.py::test_guarantee_2_a_fork_remembers_refused_bytes_that_were_removed[reject-None]",
    ),
    Gate(
        "the block for a guard that is missed",
        "host/sayso/extensions/runtime/guards.py",
        "for missed in self._lifecycle.missed:",
        "for missed in ():",
        "library/test_pinned_guards.py::test_guarantee_2_a_pinned_guard_whose_file_is_spoiled_blocks_until_the_person_decides[missing]",
    ),
    Gate(
        "the block for a guard that has failed",
        "host/sayso/extensions/runtime/guards.py",
        "if extension.guard and (running is None or running.fault):",
        "if False:",
        "extensions/test_guards.py::test_after_a_resume_calls_stay_blocked_until_the_person_decides[stop]",
    ),
    Gate(
        "the deadline after an abort",
        "host/sayso/agent/aborting.py",
        "self._timeout.reschedule(self._deadline)",
        "pass",
        "agent/test_interrupting.py::test_guarantee_5_a_signal_ends_a_session_whose_turn_end_hook_sleeps[15]",
    ),
    Gate(
        "the child that reads awkward source",
        "host/sayso/extensions/reading.py",
        "if is_quick(source):",
        "if True:",
        "extensions/test_reading_apart.py::test_a_large_source_is_read_as_a_small_one_is_and_never_by_the_host",
    ),
    Gate(
        "the pin as the moment at which keeping counts",
        "host/sayso/library/library.py",
        "keeping.pin is None or keeping.pin in read_pins(self.home)",
        "True",
        "library/test_whole.py::test_guarantee_8_a_keep_that_is_killed_at_any_step_is_whole_or_absent[True-True]",
    ),
    Gate(
        "the lock of the library",
        "host/sayso/disk/files.py",
        "fcntl.flock(descriptor, kind)",
        "pass",
        "library/test_whole.py::test_guarantee_8_the_pin_names_the_kept_bytes_while_four_processes_keep_one_id",
    ),
    Gate(
        "the refusal to make a moved folder again",
        "host/sayso/disk/home.py",
        "if any(folder.is_relative_to(path) for folder in _in_use):",
        "if False:",
        "test_moved.py::test_guarantee_4_nothing_makes_a_renamed_workspace_again",
    ),
    Gate(
        "the tie of sockets to loopback",
        "worker/sayso_worker/sockets.py",
        "if made.family != _socket.AF_UNIX:",
        "if False:",
        "sandbox/test_boundary.py::test_a_worker_can_do_only_what_the_table_says[1]",
    ),
    Gate(
        "the check that an endpoint is declared",
        "host/sayso/gateway/routes.py",
        "return any(endpoint.covers(origin) for endpoint in self.endpoints)",
        "return True",
        "gateway/test_refusals.py::test_guarantee_4_another_port_and_a_raw_address_are_refused",
    ),
    Gate(
        "the check of private addresses",
        "host/sayso/gateway/routes.py",
        "if not is_public(address):",
        "if False:",
        "gateway/test_refusals.py::test_guarantee_4_a_name_that_comes_to_lead_to_a_private_address_is_refused",
    ),
    Gate(
        "the check of the viewer's port",
        "host/sayso/gateway/routes.py",
        "local.is_own(address, origin.port)",
        "False",
        "extensions/test_sockets.py::test_guarantee_4_the_viewer_is_out_of_reach",
    ),
    Gate(
        "the check of the name in a TLS handshake",
        "host/sayso/gateway/connection.py",
        "if name == each.host or",
        "if True or",
        "gateway/test_refusals.py::test_guarantee_4_the_handshake_must_name_the_declared_host",
    ),
    Gate(
        "the check of Host",
        "host/sayso/gateway/connection.py",
        "if origin is None or origin not in origins:",
        "if (origin := first) is None:",
        "gateway/test_refusals.py::test_guarantee_4_every_plain_request_must_name_the_declared_host",
    ),
    Gate(
        "the check that a server is the session's own",
        "host/sayso/gateway/gate.py",
        "self.serves and listener in self.gateway.servers",
        "self.serves and listener",
        "coding/test_shell_network.py::test_guarantee_4_a_server_of_ones_own_on_the_same_port_does_not_open_the_persons",
    ),
    Gate(
        "the check that a Unix socket is the session's own",
        "host/sayso/gateway/gate.py",
        "listeners and listeners <= self.gateway.servers",
        "listeners",
        "coding/test_shell_network.py::test_guarantee_4_the_persons_unix_socket_stays_closed_wherever_it_is_moved",
    ),
    Gate(
        "the check of where a secret may go",
        "host/sayso/gateway/secrets.py",
        "if place and not self._may(name, origin, place):",
        "if False:",
        "gateway/test_secrets.py::test_guarantee_4_a_secret_goes_only_where_it_was_declared_to",
    ),
    Gate(
        "the check of a secret's host",
        "host/sayso/gateway/secrets.py",
        "if (own := self._origins[name]) != origin:",
        "if not (own := self._origins[name]):",
        "gateway/test_secrets.py::test_guarantee_4_one_hosts_secret_is_refused_for_another",
    ),
    Gate(
        "the masking of replies",
        "host/sayso/gateway/exchange.py",
        "masked=with_secrets",
        "masked=False",
        "gateway/test_secrets.py::test_guarantee_4_an_echo_is_masked_also_compressed_or_in_pieces",
    ),
    Gate(
        "the rules over sockets outside a tool",
        "host/sayso/extensions/sockets.py",
        'if verdict.action != "allow":',
        "if False:",
        "extensions/test_sockets.py::test_the_persons_rules_bind_sockets_in_tools_and_commands",
    ),
    Gate(
        "the lack of sockets under format 1",
        "host/sayso/extensions/powers/http.py",
        "if subject.grants.powers is None or not",
        "if not",
        "extensions/test_sockets.py::test_an_approval_of_format_1_gets_nothing_new_and_says_so",
    ),
]
