"""ATC's documented flags, by what becomes of them here, and the syntax of their lists."""

_TAKEN = """
    allow_hf32 customize_dtypes dynamic_batch_size dynamic_dims dynamic_image_size framework
    fusion_switch_file input_format input_fp16_nodes input_shape input_shape_range insert_op_conf
    is_weight_clip keep_dtype model modify_mixlist oo_level op_precision_mode op_select_implmode
    optimization_switch optypelist_for_implmode out_nodes output output_type precision_mode
    precision_mode_v2 soc_version
"""
_NO_EFFECT = """
    ac_parallel_enable aicore_num atomic_clean_policy auto_tune_mode buffer_optimize check_report
    core_type debug_dir deterministic deterministic_level disable_reuse_memory display_model_info
    dump_mode enable_attr_compression enable_graph_parallel enable_scope_fusion_passes
    enable_single_stream enable_small_channel export_compile_stat external_weight host_env_cpu
    host_env_os input_hint_shape jit_compile log mdl_bank_path mode multi_stream_parallel_mode om
    oo_constant_folding oo_dead_code_elimination op_bank_path op_compiler_cache_dir
    op_compiler_cache_mode op_debug_config op_debug_level quant_dumpable save_original_model
    shape_generalized_build_mode static_model_ops_lower_limit status_check
    tiling_schedule_optimize topo_sorting_mode virtual_type weight
"""
_NOT_MODELLED = """
    build_config cluster_config compress_weight_conf compression_optimize_conf
    distributed_cluster_build enable_compress_weight graph_parallel_option_path
    is_input_adjust_hw_layout is_output_adjust_hw_layout model_relation_config op_name_map
    raw_ge_options shard_model_dir singleop sparsity
"""
IGNORED_FLAGS = frozenset(_NO_EFFECT.split())
"""Those that change no number."""

UNMODELLED_FLAGS = frozenset(_NOT_MODELLED.split())
"""Those that can change a device's results, unless they are switched off."""

ALL_FLAGS = frozenset(_TAKEN.split()) | IGNORED_FLAGS | UNMODELLED_FLAGS


def split_entries(text: str) -> list[str]:
    """Give the entries of a flag such as --out_nodes="a:0;b:1"."""
    return [entry.strip() for entry in text.strip().strip("\"'").split(";") if entry.strip()]
