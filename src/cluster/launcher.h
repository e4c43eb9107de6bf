// What must be known of the programs that start ranks.
#pragma once

#include <stdbool.h>

// Whether one of them has started this process together with others.
bool em_was_launched(void);
// Unless the user says otherwise, Open MPI ties a rank to one core or socket, as suits programs without threads.
void em_undo_default_binding(void);
// Open MPI and NCCL listen on every interface, for anyone. Ranks that are all on one host have no need of that.
void em_keep_off_the_network(void);
// Makes Open MPI's mpirun exit at once, if it is this process's parent.
void em_end_mpirun(void);
