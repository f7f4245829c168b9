//! The options of OpenSM 3.3 that have no effect here, with their defaults. An option at its default causes no warning.

use super::text::integer;

const ON: &str = "\
    accum_log_file exit_on_fatal fsync_high_avail_files ipoib_mcgroup_creation_validation \
    keep_pkey_indexes m_key_lookup mcgroup_join_validation perfmgr_log_errors perfmgr_query_cpi \
    perfmgr_redir perfmgr_rm_nodes sweep_on_trap use_mfttop";

const OFF: &str = "\
    avoid_throttled_links babbling_port_policy congestion_control connect_roots consolidate_ipv6_snm_req \
    daemon disable_multicast do_mesh_analysis drop_event_subscriptions enable_quirks force_heavy_sweep \
    force_log_flush guid_routing_order_no_scatter honor_guid2lid_file ignore_other_sm lmc_esp0 \
    no_clients_rereg nue_include_switches perfmgr perfmgr_ignore_cas perfmgr_xmit_wait_log \
    port_profile_switch_nodes port_shifting quasi_ftree_indexing sa_db_dump single_thread sm_inactive \
    suppress_sl2vl_mad_status_errors use_optimized_slvl use_original_extended_sa_rates_only \
    use_ucast_cache";

const UNSET: &str = "\
    cc_cct cn_guid_file dimn_ports_file event_db_dump_file event_plugin_name event_plugin_options \
    guid_routing_order_file hop_weights_file ids_guid_file io_guid_file lfts_file lid_matrix_dump_file \
    log_prefix node_name_map_name port_prof_ignore_file port_search_ordering_file sa_db_file";

const ZERO: &str = "\
    cc_ca_cong_setting_ccti_increase cc_ca_cong_setting_ccti_min cc_ca_cong_setting_ccti_timer \
    cc_ca_cong_setting_control_map cc_ca_cong_setting_port_control cc_ca_cong_setting_trigger_threshold \
    cc_key cc_sw_cong_setting_control_map cc_sw_cong_setting_credit_mask \
    cc_sw_cong_setting_credit_starvation_threshold cc_sw_cong_setting_marking_rate \
    cc_sw_cong_setting_packet_size cc_sw_cong_setting_threshold cc_sw_cong_setting_victim_mask \
    lash_start_vl log_max_size max_reverse_hops scatter_ports sm_assigned_guid sm_sl";

const OTHERS: &[(&str, &str)] = &[
    ("cc_max_outstanding_mads", "500"),
    ("cc_sw_cong_setting_credit_starvation_return_delay", "0:0"),
    ("console", "off"),
    ("console_port", "10000"),
    ("dump_files_dir", "/var/log/"),
    ("fdr10", "1"),
    ("force_link_speed", "15"),
    ("force_link_speed_ext", "31"),
    ("force_link_width", "255"),
    ("leaf_vl_stall_count", "0x07"),
    ("local_phy_errors_threshold", "0x08"),
    ("log_file", "/var/log/opensm.log"),
    ("log_flags", "0x03"),
    ("long_transaction_timeout", "500"),
    ("max_msg_fifo_timeout", "10000"),
    ("max_rate_enum", "63"),
    ("max_smps_timeout", "600000"),
    ("max_wire_smps2", "4"),
    ("nue_max_num_vls", "1"),
    ("overrun_errors_threshold", "0x08"),
    ("per_module_logging_file", "/etc/opensm/per-module-logging.conf"),
    ("perfmgr_max_outstanding_queries", "500"),
    ("perfmgr_sweep_time_s", "180"),
    ("perfmgr_xmit_wait_threshold", "65535"),
    ("prefix_routes_file", "/etc/opensm/prefix-routes.conf"),
    ("torus_config", "/etc/opensm/torus-2QoS.conf"),
    ("vl_stall_count", "0x07"),
];

pub(super) const NULL: &str = "(null)";

/// OpenSM's default for an option, or `None` if the option is not listed here.
pub(super) fn of(name: &str) -> Option<&'static str> {
    let groups = [(ON, "TRUE"), (OFF, "FALSE"), (UNSET, NULL), (ZERO, "0")];
    let mut options = groups.iter().chain(OTHERS);
    options.find(|(names, _)| names.split(' ').any(|known| known == name)).map(|&(_, default)| default)
}

pub(super) fn is_same(value: &str, default: &str) -> bool {
    // Where OpenSM keeps its files is chosen when it is built.
    if let Some(file) = default.strip_prefix("/etc/opensm/") {
        return ["opensm", "rdma"].iter().any(|folder| value.ends_with(&format!("/etc/{folder}/{file}")));
    }
    // Some congestion settings have an SL before the value.
    let number = value.split_whitespace().next_back().and_then(integer);
    value.eq_ignore_ascii_case(default) || (number.is_some() && number == integer(default))
}
