/*
 * visibility.h
 *		Which row versions an earlier run's snapshot could not see.
 */
#ifndef RIVET_POSTGRES_VISIBILITY_H
#define RIVET_POSTGRES_VISIBILITY_H

#include "lib/stringinfo.h"
#include "utils/snapshot.h"

typedef struct Visibility Visibility;

/* The snapshot as text that still decides every xid once pg_subtrans has been truncated. */
extern char *visibility_save(Snapshot snapshot);

/*
 * Compares a saved snapshot with the current one.  NULL if they cannot be compared: the saved one
 * is from another cluster, or so old that xids have come round again.
 */
extern Visibility *visibility_load(const char *saved, Snapshot current);

/* For a row that the current snapshot sees: whether the saved one did not.  `xmin` is raw. */
extern bool visibility_is_new(const Visibility *visibility, TransactionId xmin);

/* Whether the saved snapshot missed a transaction, however new, that is not very old. */
extern bool visibility_may_miss(const Visibility *visibility, TransactionId xid);

/* Conditions that every new or old row meets, so that a scan can drop most others itself. */
extern char *visibility_may_be_new(const Visibility *visibility);
extern char *visibility_may_be_old(const Visibility *visibility);

/* For a parallel worker.  It may be NULL. */
extern void visibility_pack(const Visibility *visibility, StringInfo message);
extern Visibility *visibility_unpack(StringInfo message);

#endif
