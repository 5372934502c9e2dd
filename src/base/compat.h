/*
 * compat.h
 *		Differences between PostgreSQL's major versions, resolved to the newest spelling.
 */
#ifndef RIVET_COMPAT_H
#define RIVET_COMPAT_H

#if PG_VERSION_NUM < 180000
#define pg_noreturn __attribute__((noreturn))
#endif

#if PG_VERSION_NUM < 160000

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

#else
#include "varatt.h"
#endif

/* A wait event set that its caller frees. */
#if PG_VERSION_NUM < 170000
#define compat_wait_event_set(size) CreateWaitEventSet(CurrentMemoryContext, size)
#else
#define compat_wait_event_set(size) CreateWaitEventSet(NULL, size)
#endif

#endif
