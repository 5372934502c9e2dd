/*
 * compat.h
 *		Differences between PostgreSQL's major versions.
 *
 * What an older version lacks is defined here under its newer name.  What has changed its arguments
 * is a compat_ macro, which needs the same headers as the function that it calls.
 */
#ifndef RIVET_COMPAT_H
#define RIVET_COMPAT_H

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define compat_new_permissions(entry) ((entry)->perminfoindex = 1, makeNode(RTEPermissionInfo))
#define compat_check_permissions(entry, permissions)                                               \
	ExecCheckPermissions(list_make1(entry), list_make1(permissions), false)
#define compat_attribute_map(from, to) build_attrmap_by_name_if_req(from, to, false)
#define compat_insert_index_tuples(result, slot, estate)                                           \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL, false)
#define compat_update_index_tuples(result, slot, estate, which)                                    \
	ExecInsertIndexTuples(result, slot, estate, true, false, NULL, NIL, (which) == TU_Summarizing)
#else
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_proc.h"
#include "utils/acl.h"

static inline AclResult
object_aclcheck(Oid classid, Oid objectid, Oid roleid, AclMode mode)
{
	Assert(classid == ProcedureRelationId || classid == ForeignServerRelationId);
	return classid == ProcedureRelationId ? pg_proc_aclcheck(objectid, roleid, mode)
										  : pg_foreign_server_aclcheck(objectid, roleid, mode);
}

#define pgstat_get_local_beentry_by_index pgstat_fetch_stat_local_beentry
#define RTEPermissionInfo RangeTblEntry
#define compat_attribute_map(from, to) build_attrmap_by_name_if_req(from, to)
#define compat_new_permissions(entry) (entry)
#define compat_check_permissions(entry, permissions) ExecCheckRTPerms(list_make1(entry), false)
#define compat_insert_index_tuples(result, slot, estate)                                           \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL)
#define TU_UpdateIndexes bool
#define TU_None false
#define compat_update_index_tuples(result, slot, estate, which)                                    \
	ExecInsertIndexTuples(result, slot, estate, true, false, NULL, NIL)
#endif

/* The caller frees a wait event set.  A lock's holder is known by its virtual xid. */
#if PG_VERSION_NUM >= 170000
#define compat_decoded_tuple(decoded) (decoded)
#define compat_wait_event_set(size) CreateWaitEventSet(NULL, size)
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode, false)
#define compat_lock_holder_process(lock) ((lock)->vxid.procNumber)
#define compat_lock_holder_xid(lock) ((lock)->vxid.localTransactionId)
#define compat_json_lexer(text, length)                                                            \
	makeJsonLexContextCstringLen(NULL, text, length, PG_UTF8, false)
#else
#define TransamVariables ShmemVariableCache
#define INVALID_PROC_NUMBER InvalidBackendId
#define compat_decoded_tuple(decoded) ((decoded) != NULL ? &(decoded)->tuple : NULL)
#define compat_wait_event_set(size) CreateWaitEventSet(CurrentMemoryContext, size)
#define compat_lock_is_held(tag, mode) LockHeldByMe(tag, mode)
#define compat_lock_holder_process(lock) ((lock)->backend)
#define compat_lock_holder_xid(lock) ((lock)->lxid)
#define compat_json_lexer(text, length) makeJsonLexContextCstringLen(text, length, PG_UTF8, false)
#endif

#if PG_VERSION_NUM >= 180000
#ifdef EXPLAIN_H
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

#define compat_acquire_slot(name) ReplicationSlotAcquire(name, true, true)
#define compat_attribute_changed(desc, index) populate_compact_attribute(desc, index)
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#else
#define pg_noreturn __attribute__((noreturn))
#define compat_acquire_slot(name) ReplicationSlotAcquire(name, true)
#define compat_attribute_changed(desc, index) ((void) 0)
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define compat_index_beginscan(heap, index, snapshot, nkeys)                                       \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#endif

/* Before 17 each shows as "Extension", but they can still be told apart. */
#if PG_VERSION_NUM >= 170000
#define compat_new_wait_event(name, number) WaitEventExtensionNew(name)
#else
#define compat_new_wait_event(name, number) (PG_WAIT_EXTENSION + 1 + (number))
#endif

/* A foreign scan's path and role, and whether a collation orders by bytes. */
#if PG_VERSION_NUM >= 180000
#define compat_pathkey_descends(key) ((key)->pk_cmptype == COMPARE_GT)
#define compat_collation_is_c(collation) (pg_newlocale_from_collation(collation)->collate_is_c)
#define compat_foreign_path(root, rel, target, rows, startup, total, keys, outer, private)         \
	create_foreignscan_path(root, rel, target, rows, 0, startup, total, keys, outer, NULL, NIL,    \
							private)
#elif PG_VERSION_NUM >= 170000
#define compat_pathkey_descends(key) ((key)->pk_strategy == BTGreaterStrategyNumber)
#define compat_collation_is_c(collation) lc_collate_is_c(collation)
#define compat_foreign_path(root, rel, target, rows, startup, total, keys, outer, private)         \
	create_foreignscan_path(root, rel, target, rows, startup, total, keys, outer, NULL, NIL,       \
							private)
#else
#define compat_pathkey_descends(key) ((key)->pk_strategy == BTGreaterStrategyNumber)
#define compat_collation_is_c(collation) lc_collate_is_c(collation)
#define compat_foreign_path(root, rel, target, rows, startup, total, keys, outer, private)         \
	create_foreignscan_path(root, rel, target, rows, startup, total, keys, outer, NULL, private)
#endif
#if PG_VERSION_NUM >= 160000
#define compat_scan_role(plan, estate) ((plan)->checkAsUser)
#else
#define compat_scan_role(plan, estate) (exec_rt_fetch((plan)->scan.scanrelid, estate)->checkAsUser)
#endif

/* For a statement on one table. */
#if PG_VERSION_NUM >= 180000
#define compat_init_range_table(estate, entry, permissions)                                        \
	ExecInitRangeTable(estate, list_make1(entry), list_make1(permissions), bms_make_singleton(1))
#elif PG_VERSION_NUM >= 160000
#define compat_init_range_table(estate, entry, permissions)                                        \
	ExecInitRangeTable(estate, list_make1(entry), list_make1(permissions))
#else
#define compat_init_range_table(estate, entry, permissions)                                        \
	ExecInitRangeTable(estate, list_make1(entry))
#endif

#endif
