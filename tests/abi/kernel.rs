//! What libibverbs, librdmacm and libibumad exchange with the kernel.

use super::Checks;

#[test]
fn the_ioctl_that_queries_a_port_is_the_kernels() {
    use softib_kernel::uverbs::abi::*;
    let headers = ["rdma/rdma_user_ioctl_cmds.h", "rdma/ib_user_ioctl_cmds.h", "rdma/ib_user_ioctl_verbs.h"];
    let mut checks = Checks::against(&headers);
    numbers!(checks, "RDMA_VERBS_": IOCTL);
    numbers!(checks, "UVERBS_": OBJECT_DEVICE, METHOD_QUERY_PORT, ATTR_QUERY_PORT_PORT_NUM, ATTR_QUERY_PORT_RESP);
    layout!(checks, IoctlHeader = ib_uverbs_ioctl_hdr {
        length, object = object_id, method = method_id, attributes = num_attrs,
    });
    layout!(checks, IoctlAttribute = ib_uverbs_attr { id = attr_id, length = len, flags, data });
    // In older headers `active_speed_ex` is still reserved.
    layout!(checks, ExtendedPortAttributes = ib_uverbs_query_port_resp_ex { base = legacy_resp, port_cap_flags2 });
    checks.verify("abi-ioctl");
}

#[test]
fn uverbs_commands_are_the_kernels() {
    use softib_kernel::uverbs::abi::*;
    let mut checks = Checks::against(&["rdma/ib_user_verbs.h", "rdma/rdma_user_rxe.h"]);
    numbers!(checks, "IB_USER_VERBS_CMD_":
        GET_CONTEXT, QUERY_DEVICE, QUERY_PORT, ALLOC_PD, DEALLOC_PD, CREATE_AH, DESTROY_AH, REG_MR, DEREG_MR,
        ALLOC_MW, DEALLOC_MW, CREATE_COMP_CHANNEL, CREATE_CQ, RESIZE_CQ, DESTROY_CQ, CREATE_QP, QUERY_QP,
        MODIFY_QP, DESTROY_QP, ATTACH_MCAST, DETACH_MCAST, CREATE_SRQ, MODIFY_SRQ, QUERY_SRQ, DESTROY_SRQ,
        CREATE_XSRQ,
    );
    numbers!(checks, "IB_USER_VERBS_CMD_FLAG_": EXTENDED);
    numbers!(checks, "IB_USER_VERBS_EX_CMD_": QUERY_DEVICE, CREATE_CQ, CREATE_QP);

    layout!(checks, Header = ib_uverbs_cmd_hdr { command, in_words, out_words });
    layout!(
        checks,
        ExtendedHeader = ib_uverbs_ex_cmd_hdr { response, provider_in_words, provider_out_words }
    );
    layout!(checks, MapInfo = mminfo { offset, size });
    layout!(
        checks,
        DeviceAttributes = ib_uverbs_query_device_resp {
            fw_ver,
            node_guid,
            sys_image_guid,
            max_mr_size,
            page_size_cap,
            vendor_id,
            vendor_part_id,
            hw_ver,
            max_qp,
            max_qp_wr,
            device_cap_flags,
            max_sge,
            max_sge_rd,
            max_cq,
            max_cqe,
            max_mr,
            max_pd,
            max_qp_rd_atom,
            max_ee_rd_atom,
            max_res_rd_atom,
            max_qp_init_rd_atom,
            max_ee_init_rd_atom,
            atomic_cap,
            max_ee,
            max_rdd,
            max_mw,
            max_raw_ipv6_qp,
            max_raw_ethy_qp,
            max_mcast_grp,
            max_mcast_qp_attach,
            max_total_mcast_qp_attach,
            max_ah,
            max_fmr,
            max_map_per_fmr,
            max_srq,
            max_srq_wr,
            max_srq_sge,
            max_pkeys,
            local_ca_ack_delay,
            phys_port_cnt,
        }
    );
    layout!(checks, ExtendedDeviceAttributes = start of ib_uverbs_ex_query_device_resp {
        base, comp_mask, response_length, odp_general_caps = odp_caps.general_caps,
        odp_transport_caps = odp_caps.per_transport_caps, timestamp_mask, hca_core_clock, device_cap_flags_ex,
    });
    layout!(
        checks,
        PortAttributes = ib_uverbs_query_port_resp {
            port_cap_flags,
            max_msg_sz,
            bad_pkey_cntr,
            qkey_viol_cntr,
            gid_tbl_len,
            pkey_tbl_len,
            lid,
            sm_lid,
            state,
            max_mtu,
            active_mtu,
            lmc,
            max_vl_num,
            sm_sl,
            subnet_timeout,
            init_type_reply,
            active_width,
            active_speed,
            phys_state,
            link_layer,
            flags,
        }
    );
    layout!(checks, RegisterMr = ib_uverbs_reg_mr from start {
        start, length, hca_va, pd = pd_handle, access = access_flags,
    });
    layout!(checks, AllocMw = ib_uverbs_alloc_mw from pd_handle { pd = pd_handle, kind = mw_type });
    layout!(checks, CreateAh = ib_uverbs_create_ah from user_handle {
        user_handle, pd = pd_handle, dgid = attr.grh.dgid, flow_label = attr.grh.flow_label,
        sgid_index = attr.grh.sgid_index, hop_limit = attr.grh.hop_limit, traffic_class = attr.grh.traffic_class,
        dlid = attr.dlid, sl = attr.sl, src_path_bits = attr.src_path_bits, static_rate = attr.static_rate,
        is_global = attr.is_global, port = attr.port_num,
    });
    layout!(checks, CreateCq = ib_uverbs_create_cq from user_handle { user_handle, cqe, comp_vector, comp_channel });
    layout!(checks, CreateSrq = ib_uverbs_create_srq from user_handle {
        user_handle, pd = pd_handle, max_wr, max_sge, srq_limit,
    });
    layout!(checks, ModifySrq = ib_uverbs_modify_srq { srq = srq_handle, mask = attr_mask, max_wr, srq_limit });
    layout!(checks, QpCapacity = start of ib_uverbs_create_qp from max_send_wr {
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data,
    });
    layout!(checks, CreateQp = ib_uverbs_create_qp from user_handle {
        user_handle, pd = pd_handle, send_cq = send_cq_handle, recv_cq = recv_cq_handle, srq = srq_handle,
        capacity.max_send_wr = max_send_wr, sq_sig_all, qp_type, is_srq,
    });
    layout!(checks, ExtendedCreateQp = start of ib_uverbs_ex_create_qp {
        base.user_handle = user_handle, base.is_srq = is_srq, comp_mask, flags = create_flags,
    });
    layout!(checks, QpNumbers = ib_uverbs_create_qp_resp {
        handle = qp_handle, qpn, capacity.max_send_wr = max_send_wr, capacity.max_inline_data = max_inline_data,
    });
    for (what, ours, theirs) in [
        ("CreatedQp", [size_of::<CreatedQp>(), std::mem::offset_of!(CreatedQp, rings)], "create_qp_resp"),
        (
            "ExtendedCreatedQp",
            [size_of::<ExtendedCreatedQp>(), std::mem::offset_of!(ExtendedCreatedQp, rings)],
            "ex_create_qp_resp",
        ),
    ] {
        // The provider's response follows the kernel's.
        checks.equal(what, ours[1], &format!("sizeof(struct ib_uverbs_{theirs})"));
        checks.equal(what, ours[0] - ours[1], "sizeof(struct rxe_create_qp_resp)");
    }
    layout!(checks, Attachment = ib_uverbs_attach_mcast { mgid = gid, qp = qp_handle, mlid });
    layout!(checks, Attachment = ib_uverbs_detach_mcast { mgid = gid, qp = qp_handle, mlid });
    layout!(checks, Destination = ib_uverbs_qp_dest {
        dgid, flow_label, dlid, sgid_index, hop_limit, traffic_class, sl, src_path_bits, static_rate, is_global,
        port = port_num,
    });
    layout!(checks, ModifyQp = ib_uverbs_modify_qp {
        dest, alt_dest, qp = qp_handle, mask = attr_mask, qkey, rq_psn, sq_psn, dest_qpn = dest_qp_num,
        access = qp_access_flags, pkey_index, alt_pkey_index, state = qp_state, cur_state = cur_qp_state, path_mtu,
        path_mig_state, en_sqd_async_notify, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port = port_num,
        timeout, retry_cnt, rnr_retry, alt_port = alt_port_num, alt_timeout,
    });
    layout!(checks, QueriedQp = ib_uverbs_query_qp_resp {
        dest, alt_dest, capacity.max_send_wr = max_send_wr, capacity.max_inline_data = max_inline_data, qkey,
        rq_psn, sq_psn, dest_qpn = dest_qp_num, access = qp_access_flags, pkey_index, alt_pkey_index,
        state = qp_state, cur_state = cur_qp_state, path_mtu, path_mig_state, sq_draining, max_rd_atomic,
        max_dest_rd_atomic, min_rnr_timer, port = port_num, timeout, retry_cnt, rnr_retry, alt_port = alt_port_num,
        alt_timeout, sq_sig_all,
    });
    checks.verify("abi_uverbs");
}

#[test]
fn rdma_cm_commands_are_the_kernels() {
    use softib_kernel::ucma::abi::*;
    let mut checks = Checks::against(&["netinet/in.h", "infiniband/ib.h", "rdma/rdma_user_cm.h"]);
    numbers!(checks, "RDMA_USER_CM_CMD_":
        CREATE_ID, DESTROY_ID, BIND_IP, RESOLVE_IP, RESOLVE_ROUTE, QUERY_ROUTE, CONNECT, LISTEN, ACCEPT, REJECT,
        DISCONNECT, INIT_QP_ATTR, GET_EVENT, GET_OPTION, SET_OPTION, NOTIFY, JOIN_IP_MCAST, LEAVE_MCAST,
        MIGRATE_ID, QUERY, BIND, RESOLVE_ADDR, JOIN_MCAST,
    );
    checks.equal(
        "USUAL_PATH",
        USUAL_PATH,
        "IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_OUTBOUND | IB_PATH_INBOUND_REVERSE",
    );
    for (command, name) in [
        (CREATE_ID, "create_id"),
        (DESTROY_ID, "destroy_id"),
        (QUERY_ROUTE, "query"),
        (QUERY, "query"),
        (INIT_QP_ATTR, "init_qp_attr"),
        (GET_EVENT, "get_event"),
        (JOIN_IP_MCAST, "join_ip_mcast"),
        (JOIN_MCAST, "join_mcast"),
        (LEAVE_MCAST, "destroy_id"),
        (MIGRATE_ID, "migrate_id"),
    ] {
        checks.equal(
            name,
            response_offset(command).unwrap(),
            &format!("offsetof(struct rdma_ucm_{name}, response)"),
        );
    }

    layout!(checks, Header = rdma_ucm_cmd_hdr { command = cmd, length = in, room = out });
    layout!(checks, Ipv4 = sockaddr_in { family = sin_family, port = sin_port, address = sin_addr });
    layout!(checks, Ipv6 = sockaddr_in6 {
        family = sin6_family, port = sin6_port, flow = sin6_flowinfo, address = sin6_addr, scope = sin6_scope_id,
    });
    layout!(checks, Ib = sockaddr_ib {
        family = sib_family, pkey = sib_pkey, flow = sib_flowinfo, gid = sib_addr, service_id = sib_sid,
        service_mask = sib_sid_mask, scope = sib_scope_id,
    });
    layout!(checks, CreateId = rdma_ucm_create_id { tag = uid, response, space = ps, qp_type });
    layout!(checks, Ask = rdma_ucm_destroy_id { response, id });
    layout!(checks, Ask = rdma_ucm_query { response, id, value = option });
    layout!(checks, Ask = rdma_ucm_init_qp_attr { response, id, value = qp_state });
    layout!(checks, Ask = rdma_ucm_migrate_id { response, id, value = fd });
    layout!(checks, Tell = rdma_ucm_resolve_route { id, value = timeout_ms });
    layout!(checks, Tell = rdma_ucm_listen { id, value = backlog });
    layout!(checks, Tell = rdma_ucm_notify { id, value = event });
    layout!(checks, BindIp = rdma_ucm_bind_ip { response, address = addr, id });
    layout!(checks, Bind = rdma_ucm_bind { id, size = addr_size, address = addr });
    layout!(checks, ResolveIp = rdma_ucm_resolve_ip { source = src_addr, destination = dst_addr, id, timeout_ms });
    layout!(checks, Resolve = rdma_ucm_resolve_addr {
        id, timeout_ms, source_size = src_size, destination_size = dst_size, source = src_addr,
        destination = dst_addr,
    });
    layout!(checks, Parameters = rdma_ucm_conn_param {
        qpn = qp_num, qkey, private = private_data, private_length = private_data_len, srq, responder_resources,
        initiator_depth, flow_control, retry_count, rnr_retry_count, valid,
    });
    layout!(checks, Connect = rdma_ucm_connect {
        parameters = conn_param, id, vendor = ece.vendor_id, options = ece.attr_mod,
    });
    layout!(checks, Accept = rdma_ucm_accept {
        tag = uid, connect.parameters = conn_param, connect.id = id, connect.vendor = ece.vendor_id,
    });
    layout!(checks, Reject = rdma_ucm_reject { id, private_length = private_data_len, reason, private = private_data });
    layout!(checks, SetOption = rdma_ucm_set_option { value = optval, id, level, name = optname, length = optlen });
    layout!(checks, JoinIp = rdma_ucm_join_ip_mcast { response, tag = uid, address = addr, id });
    layout!(checks, Join = rdma_ucm_join_mcast {
        response, tag = uid, id, size = addr_size, flags = join_flags, address = addr,
    });
    layout!(checks, Route = ib_uverbs_ah_attr {
        dgid = grh.dgid, flow_label = grh.flow_label, sgid_index = grh.sgid_index, hop_limit = grh.hop_limit,
        traffic_class = grh.traffic_class, dlid, sl, source_path_bits = src_path_bits, static_rate, is_global,
        port = port_num,
    });
    layout!(checks, Datagrams = rdma_ucm_ud_param {
        qpn = qp_num, qkey, route = ah_attr, private = private_data, private_length = private_data_len,
    });
    layout!(checks, Event = rdma_ucm_event_resp {
        tag = uid, id, kind = event, status, details = param, reserved, vendor = ece.vendor_id,
        options = ece.attr_mod,
    });
    layout!(checks, QpAttributes = ib_uverbs_qp_attr {
        mask = qp_attr_mask, state = qp_state, current_state = cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn,
        sq_psn, dest_qpn = dest_qp_num, access = qp_access_flags, route = ah_attr, alt_route = alt_ah_attr,
        pkey_index, alt_pkey_index, en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic,
        min_rnr_timer, port = port_num, timeout, retry_cnt, rnr_retry, alt_port = alt_port_num, alt_timeout,
    });
    layout!(checks, PathData = ib_path_rec_data { flags, record = path_rec });
    layout!(checks, Path = ib_user_path_rec {
        dgid, sgid, dlid, slid, raw_traffic, flow_label, reversible, mtu, pkey, hop_limit, traffic_class,
        path_count = numb_path, sl, mtu_selector, rate_selector, rate, lifetime_selector = packet_life_time_selector,
        lifetime = packet_life_time, preference,
    });
    layout!(checks, QueriedRoute = start of rdma_ucm_query_route_resp {
        node_guid, paths = ib_route, source = src_addr, destination = dst_addr, path_count = num_paths,
        port = port_num,
    });
    layout!(checks, QueriedAddresses = start of rdma_ucm_query_addr_resp {
        node_guid, port = port_num, pkey, source_size = src_size, destination_size = dst_size, source = src_addr,
        destination = dst_addr,
    });
    checks.verify("abi_ucma");
}

#[test]
fn umad_headers_and_ioctls_are_the_kernels() {
    use softib_kernel::umad::abi::*;
    let mut checks = Checks::against(&["sys/ioctl.h", "rdma/ib_user_mad.h"]);
    checks.equal("REGISTER", opcode::REGISTER, "IB_USER_MAD_REGISTER_AGENT");
    checks.equal("REGISTER_2", opcode::REGISTER_2, "IB_USER_MAD_REGISTER_AGENT2");
    checks.equal("UNREGISTER", opcode::UNREGISTER, "IB_USER_MAD_UNREGISTER_AGENT");
    checks.equal("ENABLE_PKEY", opcode::ENABLE_PKEY, "IB_USER_MAD_ENABLE_PKEY");
    numbers!(checks, "IB_USER_MAD_": USER_RMPP);
    layout!(checks, Header = ib_user_mad_hdr {
        agent = id, status, timeout_ms, retries, length, qpn, qkey, lid, sl, path_bits, grh_present, gid_index,
        hop_limit, traffic_class, gid, flow_label, pkey_index,
    });
    checks.equal(
        "the old header",
        std::mem::offset_of!(Header, pkey_index),
        "sizeof(struct ib_user_mad_hdr_old)",
    );
    layout!(checks, RegisterRequest = ib_user_mad_reg_req {
        agent = id, methods = method_mask, qpn, class = mgmt_class, class_version = mgmt_class_version, oui,
        rmpp_version,
    });
    layout!(checks, RegisterRequest2 = ib_user_mad_reg_req2 {
        agent = id, qpn, class = mgmt_class, class_version = mgmt_class_version, flags, methods = method_mask, oui,
        rmpp_version,
    });
    checks.verify("abi_umad");
}
