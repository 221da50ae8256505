-- The tables of rocpd, schema version 3, with {uuid} and {guid} filled in for each file.
-- {id} stands for the key and guid that every table starts with, {owner} for its node and process,
-- and {extra} for the JSON column that it ends with.
CREATE TABLE rocpd_metadata{uuid} (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, value TEXT NOT NULL);
INSERT INTO rocpd_metadata{uuid} (tag, value)
    VALUES ('schema_version', '3'), ('uuid', '{uuid}'), ('guid', '{guid}');

CREATE TABLE rocpd_string{uuid} ({id}, string TEXT NOT NULL UNIQUE);
CREATE TABLE rocpd_info_node{uuid} ({id}, hash BIGINT, machine_id TEXT, system_name TEXT,
    hostname TEXT, release TEXT, version TEXT, hardware_name TEXT, domain_name TEXT);
CREATE TABLE rocpd_info_process{uuid} ({id}, nid INTEGER DEFAULT 1, ppid INTEGER, pid INTEGER,
    init BIGINT, fini BIGINT, start BIGINT, end BIGINT, command TEXT,
    environment JSONB DEFAULT '{}', {extra});
CREATE TABLE rocpd_info_thread{uuid} ({id}, nid INTEGER DEFAULT 1, ppid INTEGER, pid INTEGER,
    tid INTEGER, name TEXT, start BIGINT, end BIGINT, {extra});
CREATE TABLE rocpd_info_agent{uuid} ({id}, {owner}, type TEXT, absolute_index INTEGER,
    logical_index INTEGER, type_index INTEGER, uuid INTEGER, name TEXT, model_name TEXT,
    vendor_name TEXT, product_name TEXT, user_name TEXT, {extra});
CREATE TABLE rocpd_info_queue{uuid} ({id}, {owner}, name TEXT, {extra});
CREATE TABLE rocpd_info_stream{uuid} ({id}, {owner}, name TEXT, {extra});
CREATE TABLE rocpd_info_pmc{uuid} ({id}, {owner}, agent_id INTEGER, target_arch TEXT,
    event_code INTEGER, instance_id INTEGER, name TEXT, symbol TEXT, description TEXT,
    long_description TEXT, component TEXT, units TEXT, value_type TEXT, block TEXT, expression TEXT,
    is_constant INTEGER, is_derived INTEGER, {extra});
CREATE TABLE rocpd_info_code_object{uuid} ({id}, {owner}, agent_id INTEGER, uri TEXT,
    load_base BIGINT, load_size BIGINT, load_delta BIGINT, storage_type TEXT, {extra});
CREATE TABLE rocpd_info_kernel_symbol{uuid} ({id}, {owner}, code_object_id INTEGER,
    kernel_name TEXT, display_name TEXT, kernel_object INTEGER, kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER, group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, {extra});

CREATE TABLE rocpd_track{uuid} ({id}, {owner}, tid INTEGER, name_id INTEGER, {extra});
CREATE TABLE rocpd_event{uuid} ({id}, category_id INTEGER, stack_id INTEGER,
    parent_stack_id INTEGER, correlation_id INTEGER, call_stack JSONB DEFAULT '{}',
    line_info JSONB DEFAULT '{}', {extra});
CREATE TABLE rocpd_arg{uuid} ({id}, event_id INTEGER, position INTEGER, type TEXT, name TEXT,
    value TEXT, {extra});
CREATE TABLE rocpd_pmc_event{uuid} ({id}, event_id INTEGER, pmc_id INTEGER, value REAL, {extra});
CREATE TABLE rocpd_region{uuid} ({id}, {owner}, tid INTEGER, start BIGINT, end BIGINT,
    name_id INTEGER, event_id INTEGER, {extra});
CREATE TABLE rocpd_sample{uuid} ({id}, track_id INTEGER, timestamp BIGINT, event_id INTEGER, {extra});
CREATE TABLE rocpd_kernel_dispatch{uuid} ({id}, {owner}, tid INTEGER, agent_id INTEGER,
    kernel_id INTEGER, dispatch_id INTEGER, queue_id INTEGER, stream_id INTEGER, start BIGINT,
    end BIGINT, private_segment_size INTEGER, group_segment_size INTEGER, workgroup_size_x INTEGER,
    workgroup_size_y INTEGER, workgroup_size_z INTEGER, grid_size_x INTEGER, grid_size_y INTEGER,
    grid_size_z INTEGER, region_name_id INTEGER, event_id INTEGER, {extra});
CREATE TABLE rocpd_memory_copy{uuid} ({id}, {owner}, tid INTEGER, start BIGINT, end BIGINT,
    name_id INTEGER, dst_agent_id INTEGER, dst_address INTEGER, src_agent_id INTEGER,
    src_address INTEGER, size INTEGER, queue_id INTEGER, stream_id INTEGER, region_name_id INTEGER,
    event_id INTEGER, {extra});
CREATE TABLE rocpd_memory_allocate{uuid} ({id}, {owner}, tid INTEGER, agent_id INTEGER, type TEXT,
    level TEXT, start BIGINT, end BIGINT, address INTEGER, size INTEGER, queue_id INTEGER,
    stream_id INTEGER, event_id INTEGER, {extra});

-- Not part of rocpd: what the trace covers and lacks. A null pid is the whole host.
CREATE TABLE coverage (kind TEXT, description TEXT, pid INTEGER, start BIGINT, end BIGINT);
-- Nor are these: faults and the driver's events, and the readings of each GPU's state.
CREATE TABLE gpu_events (event TEXT, description TEXT, pid INTEGER, gpu TEXT, start BIGINT,
    end BIGINT, address INTEGER, size INTEGER);
CREATE TABLE gpu_state (gpu TEXT, timestamp BIGINT, gauge TEXT, value INTEGER);
