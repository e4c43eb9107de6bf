// What answers each endpoint.
#pragma once

#include "exchange.h"

// generation.c
em_handler em_handle_generation;

// status.c
em_handler em_handle_health, em_handle_models, em_handle_model, em_handle_props, em_handle_slots, em_handle_metrics;

// tokens.c
em_handler em_handle_tokenize, em_handle_detokenize, em_handle_template, em_handle_count;
