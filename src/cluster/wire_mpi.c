// The wire over MPI.
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are tested later, where the checker cannot see it
#include "cluster/wire.h"

#include "base/background.h"
#include "base/error.h"
#include "base/util.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "a transfer has room for a request");

static bool start_mpi(int *thread_support) {
    const sigset_t before = em_signals_block();
    const int result = MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, thread_support);
    em_signals_restore(&before);
    return result == MPI_SUCCESS;
}

emtri_status em_wire_open(em_wire_place *place, emtri_error *error) {
    int started;
    MPI_Initialized(&started);
    if (started)
        return EM_FAIL(error, EMTRI_ERROR_ARGUMENT, "MPI has been started in this process already");
    int thread_support;
    if (!start_mpi(&thread_support) || thread_support < MPI_THREAD_SERIALIZED)
        return EM_FAIL(error, EMTRI_ERROR_NETWORK, "MPI cannot start with support for threads");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &place->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place->size);
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    int length;
    MPI_Get_processor_name(host, &length);
    snprintf(place->host, sizeof place->host, "%.*s", EM_HOST_NAME_BYTES - 1, host);
    return EMTRI_OK;
}

void em_wire_close(void) {
    MPI_Finalize();
}

bool em_wire_peek(em_envelope *envelope) {
    int found = 0;
    MPI_Status status;
    if (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &status) != MPI_SUCCESS || !found)
        return false;
    int bytes;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    *envelope = (em_envelope){status.MPI_SOURCE, status.MPI_TAG, bytes};
    return true;
}

static em_transfer_state begun(int result, MPI_Request request) {
    em_transfer_state transfer = {.state = result == MPI_SUCCESS ? EM_UNDER_WAY : EM_BROKEN};
    memcpy(&transfer.request, &request, sizeof(MPI_Request));
    return transfer;
}

em_transfer_state em_wire_receive(em_envelope envelope, void *data) {
    MPI_Request request = MPI_REQUEST_NULL;
    const int result =
        MPI_Irecv(data, (int)envelope.bytes, MPI_BYTE, envelope.peer, envelope.tag, MPI_COMM_WORLD, &request);
    return begun(result, request);
}

em_transfer_state em_wire_send(em_envelope envelope, const void *data) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (envelope.bytes > INT_MAX)
        return begun(MPI_ERR_COUNT, request);
    const int result =
        MPI_Isend(data, (int)envelope.bytes, MPI_BYTE, envelope.peer, envelope.tag, MPI_COMM_WORLD, &request);
    return begun(result, request);
}

void em_wire_advance(em_transfer_state *transfer) {
    if (transfer->state != EM_UNDER_WAY)
        return;
    MPI_Request request;
    memcpy(&request, &transfer->request, sizeof(MPI_Request));
    int done = 0;
    if (MPI_Test(&request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS)
        transfer->state = EM_BROKEN;
    else if (done)
        transfer->state = EM_ARRIVED;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
