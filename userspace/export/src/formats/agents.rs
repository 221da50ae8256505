//! An agent's numbers, as rocprofv3 lists them in `agent_info.csv` and in JSON.

use rocprof_bpf_model::Agent;

/// In lower case, each is the name of a property in the KFD topology, or is worked out below.
const COLUMNS: &str = "Cpu_Cores_Count Simd_Count Cpu_Core_Id_Base Simd_Id_Base Max_Waves_Per_Simd \
    Lds_Size_In_Kb Gds_Size_In_Kb Num_Gws Wave_Front_Size Num_Xcc Cu_Count Array_Count \
    Num_Shader_Banks Simd_Arrays_Per_Engine Cu_Per_Simd_Array Simd_Per_Cu Max_Slots_Scratch_Cu \
    Gfx_Target_Version Vendor_Id Device_Id Location_Id Domain Drm_Render_Minor Num_Sdma_Engines \
    Num_Sdma_Xgmi_Engines Num_Sdma_Queues_Per_Engine Num_Cp_Queues Max_Engine_Clk_Ccompute \
    Max_Engine_Clk_Fcompute Sdma_Fw_Version Fw_Version Capability Cu_Per_Engine Max_Waves_Per_Cu \
    Family_Id Workgroup_Max_Size Grid_Max_Size Local_Mem_Size Hive_Id Gpu_Id Workgroup_Max_Dim_X \
    Workgroup_Max_Dim_Y Workgroup_Max_Dim_Z Grid_Max_Dim_X Grid_Max_Dim_Y Grid_Max_Dim_Z";

pub fn columns() -> impl Iterator<Item = &'static str> {
    COLUMNS.split_whitespace()
}

fn value(agent: &Agent, name: &str) -> Option<u64> {
    let ratio = |top, bottom| value(agent, top)?.checked_div(value(agent, bottom)?);
    agent.property(name).or_else(|| match name {
        "cu_count" if agent.is_gpu() => ratio("simd_count", "simd_per_cu"),
        "cu_count" => agent.property("cpu_cores_count"),
        "num_shader_banks" => ratio("array_count", "simd_arrays_per_engine"),
        "cu_per_engine" => ratio("cu_count", "num_shader_banks"),
        "max_waves_per_cu" => {
            agent.property("simd_per_cu")?.checked_mul(agent.property("max_waves_per_simd")?)
        }
        "location_id" => agent.pci.map(|pci| pci.location.into()),
        "domain" => agent.pci.map(|pci| pci.domain.into()),
        // The same for every AMD GPU: they are limits of the dispatch packet.
        _ if name.starts_with("workgroup_max") => agent.is_gpu().then_some(1024),
        _ if name.starts_with("grid_max") => agent.is_gpu().then_some(u32::MAX.into()),
        _ => None,
    })
}

/// By lower-case name. Zero where the topology does not say.
pub fn numbers(agent: &Agent) -> impl Iterator<Item = (String, u64)> {
    columns().map(str::to_lowercase).map(|name| {
        let number = value(agent, &name).unwrap_or(0);
        (name, number)
    })
}

pub fn vendor(agent: &Agent) -> &'static str {
    if agent.is_gpu() { "AMD" } else { "CPU" }
}
