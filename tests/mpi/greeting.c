// Usage: greeting FORM. The other ranks each send rank 0 a number.
//   directed    rank 0 receives from each by name, and they leave at once
//   any-source  likewise, from any rank
//   barrier     all ranks meet at a barrier first
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int count, char** arguments) {
    const char* form = count > 1 ? arguments[1] : "";
    int rank = 0;
    int ranks = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (strcmp(form, "barrier") == 0) MPI_Barrier(MPI_COMM_WORLD);

    if (rank != 0) MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    int sum = 0;
    for (int other = 1; rank == 0 && other < ranks; ++other) {
        const int source = strcmp(form, "any-source") == 0 ? MPI_ANY_SOURCE : other;
        int number = 0;
        MPI_Recv(&number, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sum += number;
    }
    if (rank == 0 && sum == ranks * (ranks - 1) / 2) puts("all ranks greeted");
    MPI_Finalize();
    return 0;
}
