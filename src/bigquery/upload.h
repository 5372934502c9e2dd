/*
 * upload.h
 *		Google's resumable uploads.  job.h and storage.h start and finish them.
 *
 * Chunks go out while the caller produces the next, and an upload holds at most 16 MB.  It belongs
 * to the memory context in which it was started, and one that is never finished has no effect.
 */
#ifndef RIVET_BIGQUERY_UPLOAD_H
#define RIVET_BIGQUERY_UPLOAD_H

#include "net/http.h"

typedef struct Upload Upload;

/* Copies the bytes, and waits only if the buffer is full.  Any memory context may be current. */
extern void upload_append(Upload *upload, const char *data, size_t size);

/* Keeps chunks moving, without waiting.  Call it between rows: it is cheap. */
extern void upload_turn(Upload *upload);

/* The rest is for job.c and storage.c. */

typedef struct UploadTarget
{
	HttpRequest opening; /* asks for a session, has is_transient, and outlives the upload */
	const char *name;	 /* for messages */
	const void *owner;	 /* comes back in the result */
	bool checksum;

	/* Raises the error for a refusal that comes before upload_finish(). */
	void (*raise)(const HttpReply *reply, const char *name);
} UploadTarget;

typedef struct UploadResult
{
	const HttpReply *reply; /* the resource, or a refusal */
	bool repeated;			/* an earlier request may have completed the upload */
	bool lost;				/* the service no longer knows the upload */
	const char *name;
	const void *owner;
	int64 size;
	const char *crc32c; /* in base64, if the target asked for it */
} UploadResult;

/* Uses no network until there is a chunk to send. */
extern Upload *upload_start(const UploadTarget *target);

/* Sends the last chunk, and frees the upload. */
extern UploadResult upload_finish(Upload *upload);

/* The error for a lost upload, for ThrowErrorData(). */
extern ErrorData *upload_loss(const char *service, const char *name, const HttpReply *reply);

#endif
