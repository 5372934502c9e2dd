/*
 * slot.h
 *		A cdc job's replication slot.
 */
#ifndef RIVET_POSTGRES_SLOT_H
#define RIVET_POSTGRES_SLOT_H

#include "access/xlogdefs.h"

#define SLOT_PLUGIN "rivet"

extern char *slot_name(const char *job);

/* Raises one error for all that the server and the current user lack. */
extern void slot_check_settings(bool allow_unbounded_wal);

/* Replaces any slot of that name.  Returns where its changes begin. */
extern XLogRecPtr slot_create(const char *job);

/* Raises an error unless the slot still has every change from `needed` on. */
extern void slot_check_reaches(const char *job, XLogRecPtr needed);

/* For a job that is being paused.  Says nothing if it has no slot. */
extern void slot_warn_keeps_wal(const char *job);

/* Raises an error if slot_create() would find none free. */
extern void slot_check_may_create(const char *job);

extern bool slot_is_in_use(const char *job);

extern void slot_drop(const char *job);

/* Dropping cannot be rolled back, so it waits until this transaction has committed. */
extern void slot_drop_at_commit(const char *job);

extern char *lsn_format(XLogRecPtr lsn);
extern XLogRecPtr lsn_parse(const char *text);

#endif
